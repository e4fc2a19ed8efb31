"""/say, /scene and /chat, clicks on characters' posts, and the messages that get a reply."""

from contextlib import suppress

import discord
from discord import app_commands
from discord.app_commands import Range
from discord.ext import commands

from bot.client import Bot, Interaction
from bot.cogs.chat import buttons
from bot.cogs.chat.history import (
    HISTORY_TTL_MINUTES,
    MAX_MESSAGE_LENGTH,
    Conversation,
    ReplyExchange,
    clean_message_text,
)
from bot.cogs.chat.posts import ParsedPost, is_character_post, parse_post
from bot.cogs.chat.responder import ChatResponder, format_character_name
from bot.services.reports import save_report
from bot.storage.chats import Chat
from bot.storage.reports import ReportedLine
from bot.storage.store import Store
from bot.ui.autocomplete import autocomplete_character, autocomplete_show
from bot.ui.cooldowns import UserCooldowns
from bot.ui.errors import DISCORD_REQUEST_ERRORS, log_and_describe_error
from bot.ui.permissions import is_moderator, require_bot_permissions, require_send_permission
from bot.ui.visibility import (
    get_spoiler_filter,
    get_trained_cast,
    is_swearing_allowed,
    list_visible_shows,
    resolve_characters,
    resolve_show,
)
from bot.worker.client import Requester
from bot.worker.service import ModelService
from ml.errors import PublicError
from ml.generator.request import GenerationRequest
from ml.lines import Turn, compute_generated_key, compute_stable_hash, normalize_text

CharacterName = Range[str, 1, 100]

_NO_CHAT_HINT = "Pick a character to talk to with `/chat start`, or see `/help`."
_UNREADABLE_MESSAGE_HINT = (
    "Discord did not let me read that. Press the Reply button under a character's line, "
    "or mention {mention} (the app, not its role)."
)


class ChatCog(commands.Cog, name=buttons.COG_NAME):
    """Turns commands, clicks and messages into conversations for `ChatResponder`."""

    chat_group = app_commands.Group(name="chat", description="Keep a character in this channel")

    def __init__(self, bot: Bot) -> None:
        self._bot = bot
        self.responder = ChatResponder(bot)
        self._conversations = self.responder.conversations
        # Errors and hints about messages are public, so they are rate-limited.
        self._error_cooldowns = UserCooldowns(uses=1, seconds=30)
        self._hint_cooldowns = UserCooldowns(uses=1, seconds=10 * 60)
        bot.add_dynamic_items(*buttons.BUTTON_TYPES)
        add_job = bot.scheduler.add_job
        add_job(self._conversations.delete_expired_conversations, "interval", minutes=5)
        add_job(self._clear_worker_cache, "interval", minutes=HISTORY_TTL_MINUTES)

    @app_commands.command(name="say")
    @app_commands.describe(
        character="Who answers",
        text="What you say to them",
        opening="The first words of their answer",
        temperature="Lower is safer, higher is wilder",
        seed="The same seed gives the same answer",
        show="Which show",
    )
    @app_commands.autocomplete(character=autocomplete_character, show=autocomplete_show)
    async def request_reply(
        self,
        interaction: Interaction,
        character: CharacterName,
        text: Range[str, 1, MAX_MESSAGE_LENGTH] = "",
        opening: Range[str, 1, 100] = "",
        temperature: Range[float, 0.1, 2.0] | None = None,
        seed: Range[int, 0] | None = None,
        show: str | None = None,
    ) -> None:
        """Say something to a character, and get their answer"""
        show, [character] = resolve_characters(interaction, show, character)
        request = GenerationRequest(
            (character,), opening=clean_message_text(opening), temperature=temperature, seed=seed
        )
        await self.responder.answer_interaction(
            interaction, Conversation(show, request), clean_message_text(text), is_reply=False
        )

    @app_commands.command(name="scene")
    @app_commands.describe(
        first="A character",
        second="Another character",
        about="What they talk about",
        third="A third character",
        fourth="A fourth character",
        show="Which show",
    )
    @app_commands.autocomplete(
        first=autocomplete_character,
        second=autocomplete_character,
        third=autocomplete_character,
        fourth=autocomplete_character,
        show=autocomplete_show,
    )
    async def request_scene(
        self,
        interaction: Interaction,
        first: CharacterName,
        second: CharacterName,
        about: Range[str, 1, 200] = "",
        third: CharacterName = "",
        fourth: CharacterName = "",
        show: str | None = None,
    ) -> None:
        """Have some characters play a short scene"""
        show, names = resolve_characters(interaction, show, first, second, third, fourth)
        characters = tuple({normalize_text(name): name for name in names if name}.values())
        if len(characters) < 2:
            raise PublicError("A scene needs two different characters. For one, use `/say`.")
        request = GenerationRequest(characters, topic=clean_message_text(about))
        scene = Conversation(show, request, topic_author_id=interaction.user.id)
        await self.responder.start_scene(interaction, scene)

    @chat_group.command(name="start")
    @app_commands.describe(character="Who answers here", show="Which show")
    @app_commands.autocomplete(character=autocomplete_character, show=autocomplete_show)
    async def start_chat(
        self, interaction: Interaction, character: CharacterName, show: str | None = None
    ) -> None:
        """Make this channel or thread a conversation with a character"""
        bot, guild_id, channel_id = self._bot, interaction.guild_id, interaction.channel_id
        user_id = interaction.user.id
        assert bot.user is not None
        assert channel_id is not None
        if guild_id:
            require_bot_permissions(interaction.app_permissions, interaction.channel, "chat here")
        _require_chat_control(interaction, self._bot.store)
        show, [character] = resolve_characters(interaction, show, character)
        self.responder.cooldowns.enforce_rate_limit(user_id)
        await interaction.response.defer()
        line_filter = get_spoiler_filter(bot, guild_id, show)
        character = await bot.models.run_lookup(
            interaction, ModelService.resolve_character, show, character, line_filter
        )

        def store_chat(store: Store) -> None:
            _require_chat_control(interaction, store)  # Another chat may have started meanwhile.
            store.chats.start_chat(channel_id, guild_id, user_id, Chat(show, character))

        replaces_chat = bot.store.chats.get_chat(channel_id) is not None
        await bot.store.write(store_chat)
        if replaces_chat:
            self._conversations.delete_channel_conversations(channel_id)
        bot.models.prepare_character(Requester(guild_id, user_id), show, character, line_filter)
        name = format_character_name(character, is_swearing_allowed(bot, guild_id))
        usage = f"Mention {bot.user.mention}, or reply to an answer," if guild_id else "Just type"
        await interaction.edit_original_response(
            content=f"{name} is here. {usage} to talk.\n"
            "-# The answers are written by an AI. `/chat stop` ends this."
        )

    @chat_group.command(name="stop")
    async def stop_chat(self, interaction: Interaction) -> None:
        """End the conversation here, and forget it"""
        assert interaction.channel_id is not None
        if not (chat := self.responder.get_chat(interaction.channel_id)):
            raise PublicError("There is no chat here. Start one with `/chat start`.")
        _require_chat_control(interaction, self._bot.store)
        await self._delete_chat(interaction.channel_id)
        name = format_character_name(
            chat.character, is_swearing_allowed(self._bot, interaction.guild_id)
        )
        await interaction.response.send_message(f"{name} has left.")

    async def open_reply_modal(
        self, interaction: Interaction, show: str, character_hash: int
    ) -> None:
        """Ask for a message to the character of the clicked post, and answer it."""
        _require_access(interaction, show)
        assert interaction.message is not None
        message, post = interaction.message, parse_post(interaction.message)
        cast = get_trained_cast(self._bot, show)
        matches = (name for name in cast if compute_stable_hash(name) == character_hash)
        post = post._replace(character=next(matches, post.character))

        async def answer_text(submission: Interaction, text: str) -> None:
            _require_access(submission, show)
            await self.responder.answer_interaction(
                submission,
                self._get_post_conversation(message, post, show),
                clean_message_text(text),
                is_reply=True,
            )

        await interaction.response.send_modal(buttons.ReplyModal(post.character, answer_text))

    async def regenerate_reply(self, interaction: Interaction) -> None:
        """Answer again what the clicked post answered."""
        if not (exchange := self._find_exchange(interaction.message)):
            raise PublicError("I have forgotten what that answered. Use Reply, or `/say`.")
        _require_access(interaction, exchange.conversation.show)
        await self.responder.regenerate_reply(interaction, exchange)

    async def continue_scene(self, interaction: Interaction) -> None:
        """Continue the scene that ends with the clicked post."""
        if not (exchange := self._find_exchange(interaction.message)):
            raise PublicError("I have forgotten that scene. Start another with `/scene`.")
        _require_access(interaction, exchange.conversation.show)
        await self.responder.continue_scene(interaction, exchange)

    async def report_post(self, interaction: Interaction, show: str, quote_key: int) -> None:
        """Store a report of the clicked post, or of its real line if `quote_key` is not 0."""
        assert interaction.message is not None
        post = parse_post(interaction.message)
        bot, guild_id, user_id = self._bot, interaction.guild_id, interaction.user.id
        line = ReportedLine(
            quote_key or compute_generated_key(post.text), post.episode, post.character, post.text
        )
        await save_report(bot.store, bot.library, guild_id, user_id, show, line, "Unsuitable")
        await interaction.response.send_message(
            "Thank you. I saved that line for whoever runs me to check.", ephemeral=True
        )

    @commands.Cog.listener()
    async def on_message(self, message: discord.Message) -> None:
        if message.author.bot or message.is_system():
            return
        try:
            await self._handle_message(message)
        except Exception as error:
            await _send_rate_limited(message, log_and_describe_error(error), self._error_cooldowns)

    @commands.Cog.listener()
    async def on_webhooks_update(self, channel: discord.abc.GuildChannel) -> None:
        self.responder.webhooks.invalidate_webhook(channel.id)

    @commands.Cog.listener()
    async def on_guild_channel_delete(self, channel: discord.abc.GuildChannel) -> None:
        await self._delete_chat(channel.id)

    @commands.Cog.listener()
    async def on_raw_thread_delete(self, event: discord.RawThreadDeleteEvent) -> None:
        await self._delete_chat(event.thread_id)

    async def _handle_message(self, message: discord.Message) -> None:
        """Answer `message` if it addresses the bot or a character, or give a hint."""
        bot, guild = self._bot, message.guild
        assert bot.user is not None
        referenced = message.reference.resolved if message.reference else None
        if not isinstance(referenced, discord.Message):
            referenced = None
        post = self._parse_own_post(referenced) if referenced else None
        if guild:
            # `mentioned_in` would also be true for @everyone.
            if not (post or bot.user in message.mentions or _mentions_bot_role(message)):
                return
            if not message.content:  # Withheld without the message content intent.
                if post or _mentions_bot_role(message):
                    hint = _UNREADABLE_MESSAGE_HINT.format(mention=bot.user.mention)
                    await _send_rate_limited(message, hint, self._hint_cooldowns)
                return
        conversation = None
        if referenced and post and (show := self._find_post_show(referenced)):
            conversation = self._get_post_conversation(referenced, post, show)
        elif chat := self.responder.get_chat(message.channel.id):
            conversation = Conversation(chat.show, GenerationRequest((chat.character,)))
        if conversation and conversation.show in list_visible_shows(
            bot, guild.id if guild else None
        ):
            text = clean_message_text(message.content)
            await self.responder.answer_message(message, conversation, text)
        elif post or not message.reference:  # A reply to a quiz question mentions the bot too.
            raise PublicError(_NO_CHAT_HINT)

    def _parse_own_post(self, message: discord.Message) -> ParsedPost | None:
        """Parse `message` if it is the post of one of this bot's characters."""
        bot = self._bot
        is_own = message.author == bot.user or message.application_id == bot.application_id
        is_post = self._find_exchange(message) or (is_own and is_character_post(message))
        return parse_post(message) if is_post else None

    def _find_exchange(self, message: discord.Message | None) -> ReplyExchange | None:
        """Return the exchange that ended with the post `message`, if it is still in memory."""
        assert message is not None
        return self._conversations.exchanges.get((message.channel.id, message.id))

    def _find_post_show(self, message: discord.Message) -> str | None:
        """Return the show of the post `message`, from memory or from its buttons."""
        exchange = self._find_exchange(message)
        return exchange.conversation.show if exchange else buttons.find_show_name(message)

    def _get_post_conversation(
        self, message: discord.Message, post: ParsedPost, show: str
    ) -> Conversation:
        """Return the conversation that ends with `message`, or else one that is only `post`."""
        if exchange := self._find_exchange(message):
            conversation = exchange.conversation.add_reply(exchange.reply)
            return conversation.update_request(characters=(exchange.reply.character,), topic="")
        history = (Turn(post.character, post.text),)
        return Conversation(show, GenerationRequest((post.character,), history))

    async def _delete_chat(self, channel_id: int) -> None:
        """End the chat in `channel_id`, if any, and delete its turns."""
        if self._bot.store.chats.get_chat(channel_id):
            await self._bot.store.write(lambda store: store.chats.stop_chat(channel_id))
            self._conversations.delete_channel_conversations(channel_id)
            self._bot.models.clear_conversation_cache()

    async def _clear_worker_cache(self) -> None:
        """Keep the generator's cache from holding typed turns longer than the gateway does."""
        self._bot.models.clear_conversation_cache()


def _require_chat_control(interaction: Interaction, store: Store) -> None:
    """Raise PublicError if `store` has another user's chat here, unless the user moderates."""
    assert interaction.channel_id is not None
    chats, channel_id = store.chats, interaction.channel_id
    if not interaction.guild_id or not chats.get_chat(channel_id) or is_moderator(interaction):
        return
    if chats.get_starter_id(channel_id) != interaction.user.id:
        raise PublicError(
            "Only whoever started the chat here, or a moderator, can stop or replace it. "
            "You can start your own in a thread."
        )


def _mentions_bot_role(message: discord.Message) -> bool:
    """Return whether `message` mentions the managed role that Discord created for the bot."""
    assert message.guild is not None
    return any(role.managed and role in message.guild.me.roles for role in message.role_mentions)


def _require_access(interaction: Interaction, show: str) -> None:
    """Raise PublicError if the user cannot post in the channel, or the guild hides `show`."""
    require_send_permission(interaction)
    resolve_show(interaction, show)


async def _send_rate_limited(message: discord.Message, text: str, cooldowns: UserCooldowns) -> None:
    """Send `text` to the channel of `message`, unless its author is on cooldown."""
    with suppress(PublicError, *DISCORD_REQUEST_ERRORS):
        cooldowns.enforce_rate_limit(message.author.id)
        await message.channel.send(text)


async def setup(bot: Bot) -> None:
    await bot.add_cog(ChatCog(bot))
