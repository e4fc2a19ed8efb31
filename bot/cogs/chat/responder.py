"""Generate characters' replies and scenes, show progress meanwhile, and post the results."""

import asyncio
import math
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any, cast

import discord

from bot.client import Bot, Interaction
from bot.cogs.chat import buttons
from bot.cogs.chat.history import (
    Author,
    Conversation,
    ConversationStore,
    PendingReply,
    ReplyExchange,
)
from bot.cogs.chat.posts import WebhookPoster, send_embed_post
from bot.formatting import escape_markdown
from bot.storage.chats import Chat
from bot.ui.cooldowns import UserCooldowns
from bot.ui.errors import DISCORD_REQUEST_ERRORS
from bot.ui.permissions import require_bot_permissions
from bot.ui.visibility import get_spoiler_filter, get_trained_cast, is_swearing_allowed
from bot.worker.client import Job, Requester, Worker
from bot.worker.service import GenerationResult, ModelService, ServiceRequest
from ml.errors import PublicError, UserError
from ml.generator.request import GenerationRequest, Reply
from ml.lines import compute_generated_key

LONG_WAIT_SECONDS = 15
"""The estimated wait from which the user is told how long it is."""

_MAX_GENERATION_ATTEMPTS = 2
_MAX_NAME_LENGTH = 80


def delete_user_conversations(bot: Bot, user_id: int) -> None:
    """Delete every conversation of `user_id`, in the gateway and in the generation worker."""
    responder: ChatResponder = cast(Any, bot.get_cog(buttons.COG_NAME)).responder
    responder.conversations.delete_user_conversations(user_id)
    bot.models.clear_conversation_cache()


def format_character_name(character: str, allow_swearing: bool) -> str:
    """Format `character` in bold, filtered and escaped."""
    return f"**{escape_markdown(character, allow_swearing, _MAX_NAME_LENGTH)}**"


class ChatResponder:
    """Answers commands, buttons and messages with generated lines."""

    def __init__(self, bot: Bot) -> None:
        self._bot = bot
        self.webhooks = WebhookPoster(bot)
        self.conversations = ConversationStore()
        self.cooldowns = UserCooldowns(uses=6, seconds=30)
        self._scene_channel_ids: set[int] = set()

    def get_chat(self, channel_id: int) -> Chat | None:
        """Return the chat in `channel_id`, if any, with its character's current name."""
        chat = self._bot.store.chats.get_chat(channel_id)
        if chat:
            with suppress(UserError), self._bot.library.open(chat.show) as show:
                return Chat(chat.show, show.resolve_name(chat.character))
        return chat  # The chat of a removed or unreadable show can still be stopped.

    async def answer_interaction(
        self, interaction: Interaction, conversation: Conversation, text: str, *, is_reply: bool
    ) -> None:
        """Add the user's `text` to `conversation`, then post that text and the character's reply.

        If `is_reply`, the channel's chat with that character supplies the history instead.
        """
        assert interaction.channel_id is not None
        user, channel_id = interaction.user, interaction.channel_id
        self.cooldowns.enforce_rate_limit(user.id)
        with self.conversations.track_pending_reply(channel_id, user.id, conversation) as pending:
            await interaction.response.defer(thinking=True)
            author = Author(user.id, user.display_name)
            job = partial(
                self._generate_reply, pending, interaction.guild_id, author, text, is_reply
            )
            result = await self._run_interaction_job(interaction, job)
            caption = _format_caption(user.mention, text, pending.conversation.request, result)
            await self._post_reply(interaction, pending, caption, result)

    async def regenerate_reply(self, interaction: Interaction, exchange: ReplyExchange) -> None:
        """Post another reply to the conversation of `exchange`, excluding its earlier replies."""
        assert interaction.channel_id is not None
        user, channel_id = interaction.user, interaction.channel_id
        earlier_keys = exchange.conversation.request.excluded_line_keys
        conversation = exchange.conversation.update_request(
            seed=None, excluded_line_keys=earlier_keys | _compute_line_keys(exchange.reply)
        )
        self.cooldowns.enforce_rate_limit(user.id)

        async def generate_replacement(worker: Worker) -> GenerationResult:
            result = await self._generate_line(pending, interaction.guild_id, worker)
            chats, old = self.conversations.chats, conversation.add_reply(exchange.reply)
            chat_conversation = chats.get(channel_id)
            if chat_conversation and chat_conversation.request.history == old.request.history:
                chats[channel_id] = conversation.add_reply(result.reply)
            return result

        with self.conversations.track_pending_reply(channel_id, user.id, conversation) as pending:
            await interaction.response.defer(thinking=True)
            result = await self._run_interaction_job(interaction, generate_replacement)
            allow_swearing = pending.conversation.request.allow_swearing
            name = format_character_name(result.reply.character, allow_swearing)
            caption = f"-# {user.mention} asks {name} again"
            await self._post_reply(interaction, pending, caption, result)

    async def answer_message(
        self, message: discord.Message, conversation: Conversation, text: str
    ) -> None:
        """Reply to `text` from `message`, continuing the channel's chat or else `conversation`.

        The reply is an ordinary bot message: Discord delivers the content of replies only to those.
        """
        channel, user, guild = message.channel, message.author, message.guild
        guild_id, can_reference = guild.id if guild else None, True
        if guild:
            permissions = channel.permissions_for(guild.me)
            require_bot_permissions(permissions, channel, "answer here")
            can_reference = permissions.read_message_history
        reference = message.to_reference(fail_if_not_exists=False) if can_reference else None
        send = partial(cast(Any, channel).send, reference=reference)
        self.cooldowns.enforce_rate_limit(user.id)
        with self.conversations.track_pending_reply(channel.id, user.id, conversation) as pending:
            author = Author(user.id, user.display_name)
            job = partial(self._generate_reply, pending, guild_id, author, text, True)
            # Nothing is awaited before this, so messages are queued in their order of arrival.
            future, notice = self._submit_job(Requester(guild_id, user.id), job)
            async with _show_typing(channel, send, notice):
                result = await future
            view = buttons.create_reply_view(conversation.show, result.reply)
            allow_swearing = pending.conversation.request.allow_swearing
            message_id = await send_embed_post(send, result, view, allow_swearing)
            self._store_exchange(pending, message_id, result)

    async def start_scene(self, interaction: Interaction, scene: Conversation) -> None:
        """Announce `scene` and post its first lines."""
        with self._reserve_scene_channel(interaction, scene) as pending:
            await interaction.response.defer()
            job = partial(self._generate_line, pending, interaction.guild_id)
            result = await self._run_interaction_job(interaction, job)
            await interaction.edit_original_response(
                content=_format_scene_heading(pending.conversation.request)
            )
            await self._post_scene_lines(interaction, pending, result)

    async def continue_scene(self, interaction: Interaction, exchange: ReplyExchange) -> None:
        """Post the lines after `exchange`. Its Continue button is restored if that fails."""
        scene = exchange.conversation.add_reply(exchange.reply)
        create_view = partial(buttons.create_scene_view, scene.show, exchange.reply)
        with self._reserve_scene_channel(interaction, scene) as pending:
            await interaction.response.edit_message(view=create_view(is_writing=True))
            view = create_view(can_continue=True)
            try:
                job = partial(self._generate_line, pending, interaction.guild_id)
                future, notice = self._submit_job(_get_requester(interaction), job)
                if notice:
                    with suppress(*DISCORD_REQUEST_ERRORS):
                        await interaction.followup.send(notice, ephemeral=True)
                await self._post_scene_lines(interaction, pending, await future)
                view = create_view()
            finally:
                with suppress(*DISCORD_REQUEST_ERRORS):
                    await interaction.edit_original_response(view=view)

    async def _generate_reply(
        self,
        pending: PendingReply,
        guild_id: int | None,
        author: Author,
        text: str,
        continues_chat: bool,
        worker: Worker,
    ) -> GenerationResult:
        """Generate the reply to `text`, and add both to the channel's chat with that character.

        A guild's jobs run one at a time, so each sees the turns of the one before it.
        """
        pending.raise_if_cancelled()
        conversation, channel_id = pending.conversation, pending.channel_id
        chat, chats = self.get_chat(channel_id), self.conversations.chats
        cast_names = get_trained_cast(self._bot, conversation.show)
        with self._bot.library.open(conversation.show) as show:

            def is_cast_name(name: str) -> bool:
                return show.match_name(name, cast_names) is not None

            def add_turn(previous: Conversation) -> Conversation:
                updated = previous.add_user_turn(author, text, is_cast_name)
                return updated.rename_characters(show.resolve_name)

            is_chat = chat == Chat(show.name, show.resolve_name(conversation.request.characters[0]))
            stored = chats.get(channel_id)
            chat_conversation = add_turn(stored or conversation) if is_chat else None
            pending.conversation = (continues_chat and chat_conversation) or add_turn(conversation)
        result = await self._generate_line(pending, guild_id, worker)
        if chat_conversation and chats.get(channel_id) is stored:  # Not deleted meanwhile.
            chats[channel_id] = chat_conversation = chat_conversation.add_reply(result.reply)
            self._bot.models.prepare_character(
                Requester(guild_id, author.user_id),
                conversation.show,
                result.reply.character,
                get_spoiler_filter(self._bot, guild_id, conversation.show),
                chat_conversation.request.history,
            )
        return result

    async def _generate_line(
        self, pending: PendingReply, guild_id: int | None, worker: Worker
    ) -> GenerationResult:
        """Generate the next line of `pending` under the current settings of `guild_id`.

        The line was not reported there, and quotes no line of any guild's open quiz question.
        """
        store, show = self._bot.store, pending.conversation.show
        allow_swearing = is_swearing_allowed(self._bot, guild_id)
        pending.conversation = pending.conversation.update_request(allow_swearing=allow_swearing)
        request = pending.conversation.request
        get_reported_keys = partial(store.reports.get_texts_by_key, guild_id, show, pending.user_id)
        request = replace(
            request,
            excluded_line_keys=request.excluded_line_keys.union(get_reported_keys()),
            line_filter=get_spoiler_filter(self._bot, guild_id, show),
        )
        for _ in range(_MAX_GENERATION_ATTEMPTS):
            pending.raise_if_cancelled()
            result = await worker.run_request(
                ServiceRequest(ModelService.generate_reply, show, request)
            )
            avatar_url = await self._bot.avatars.resolve_url(result.avatar_url)
            result = result._replace(avatar_url=avatar_url)
            pending.raise_if_cancelled()
            quote, keys = result.reply.quote, _compute_line_keys(result.reply)
            if keys.isdisjoint(get_reported_keys()) and not (
                quote and store.games.matches_withheld_line(guild_id, pending.user_id, quote.text)
            ):
                return result
            request = replace(
                request, seed=None, excluded_line_keys=request.excluded_line_keys | keys
            )
        raise PublicError("I found no answer that I can post just now. Try other words.")

    def _submit_job(
        self, requester: Requester, job: Job[GenerationResult]
    ) -> tuple[asyncio.Future[GenerationResult], str | None]:
        """Queue `job`, and return its future with a notice if the wait will be long."""
        queue = self._bot.models.generation_queue
        wait_seconds = queue.estimate_wait_seconds(requester) or 0
        future = queue.submit_job(requester, job)
        if wait_seconds < LONG_WAIT_SECONDS:
            return future, None
        return future, f"-# Others asked first. This will take about {math.ceil(wait_seconds)} s."

    async def _run_interaction_job(
        self, interaction: Interaction, job: Job[GenerationResult]
    ) -> GenerationResult:
        """Run `job`, showing a long wait in the deferred response of `interaction`."""
        future, notice = self._submit_job(_get_requester(interaction), job)
        if notice is None:
            return await future
        with suppress(*DISCORD_REQUEST_ERRORS):
            await interaction.edit_original_response(content=notice)
        try:
            return await future
        except Exception:
            with suppress(*DISCORD_REQUEST_ERRORS):
                await interaction.delete_original_response()
            raise

    async def _post_reply(
        self,
        interaction: Interaction,
        pending: PendingReply,
        caption: str,
        result: GenerationResult,
    ) -> None:
        """Respond with `caption`, then post `result`: as an ordinary message if it is a chat's."""
        await interaction.edit_original_response(content=caption)
        show, allow_swearing = (
            pending.conversation.show,
            pending.conversation.request.allow_swearing,
        )
        view = buttons.create_reply_view(show, result.reply)
        message_id = None
        if self.get_chat(pending.channel_id) == Chat(show, result.reply.character):
            with suppress(discord.Forbidden):
                send = cast(discord.abc.Messageable, interaction.channel).send
                message_id = await send_embed_post(send, result, view, allow_swearing)
        if message_id is None:
            message_id = await self.webhooks.send_post(interaction, result, view, allow_swearing)
        self._store_exchange(pending, message_id, result)

    async def _post_scene_lines(
        self, interaction: Interaction, pending: PendingReply, result: GenerationResult
    ) -> None:
        """Post `result` and the rest of the scene. Each line is queued alone, for fairness."""
        job = partial(self._generate_line, pending, interaction.guild_id)
        show, request = pending.conversation.show, pending.conversation.request
        for line_number in range(1, request.scene_length + 1):
            is_last = line_number == request.scene_length
            view = buttons.create_scene_view(show, result.reply, can_continue=is_last)
            message_id = await self.webhooks.send_post(
                interaction, result, view, request.allow_swearing
            )
            if is_last:
                self._store_exchange(pending, message_id, result)
            else:
                pending.conversation = pending.conversation.add_reply(result.reply)
                future, _ = self._submit_job(_get_requester(interaction), job)
                async with _show_typing(cast(discord.abc.Messageable, interaction.channel)):
                    result = await future

    def _store_exchange(
        self, pending: PendingReply, message_id: int, result: GenerationResult
    ) -> None:
        """Store what the post `message_id` answered, unless it was deleted meanwhile."""
        if not pending.is_cancelled:
            exchange = ReplyExchange(pending.conversation, result.reply)
            self.conversations.exchanges[pending.channel_id, message_id] = exchange

    @contextmanager
    def _reserve_scene_channel(
        self, interaction: Interaction, scene: Conversation
    ) -> Iterator[PendingReply]:
        """Track `scene` as the only one in progress in the channel of `interaction`."""
        assert interaction.channel_id is not None
        user, channel_id = interaction.user, interaction.channel_id
        if channel_id in self._scene_channel_ids:
            raise PublicError("A scene is being written here. Wait for its last line.")
        self.cooldowns.enforce_rate_limit(user.id)
        self._scene_channel_ids.add(channel_id)
        try:
            with self.conversations.track_pending_reply(channel_id, user.id, scene) as pending:
                yield pending
        finally:
            self._scene_channel_ids.remove(channel_id)


def _compute_line_keys(reply: Reply) -> set[int]:
    """Return the key of the text of `reply`, and that of its real line if it has one."""
    return {compute_generated_key(reply.text), *([reply.quote.key] if reply.quote else [])}


def _get_requester(interaction: Interaction) -> Requester:
    return Requester(interaction.guild_id, interaction.user.id)


@asynccontextmanager
async def _show_typing(
    channel: discord.abc.Messageable,
    send: Callable[[str], Awaitable[discord.Message]] | None = None,
    notice: str | None = None,
) -> AsyncIterator[None]:
    """Show the typing indicator in `channel`, and `notice` sent by `send`, during the block."""
    notice_message = None
    try:
        async with AsyncExitStack() as stack:
            with suppress(*DISCORD_REQUEST_ERRORS):
                if send and notice:  # Sending a message ends the indicator, so this comes first.
                    notice_message = await send(notice)
                await stack.enter_async_context(channel.typing())
            yield
    finally:
        if notice_message:
            with suppress(*DISCORD_REQUEST_ERRORS):
                await notice_message.delete()


def _format_scene_heading(request: GenerationRequest) -> str:
    """Name the characters and the topic of the scene in `request`."""
    *others, last = (
        format_character_name(name, request.allow_swearing) for name in request.characters
    )
    topic = f": {escape_markdown(request.topic, request.allow_swearing)}" if request.topic else ""
    return f"A scene with {', '.join(others)} and {last}{topic}"


def _format_caption(
    mention: str, text: str, request: GenerationRequest, result: GenerationResult
) -> str:
    """Attribute `text` and the opening of `request` to `mention`: the post itself cannot."""
    allow_swearing = request.allow_swearing
    name = format_character_name(result.reply.character, allow_swearing)
    opening = (
        request.opening
        and f"to begin with “{escape_markdown(request.opening, allow_swearing, 400)}”"
    )
    if not text:
        return f"-# {mention} asks {name} {opening or 'for a line'}"
    caption = f"{mention} to {name}: {escape_markdown(text, allow_swearing)}"
    return f"{caption}\n-# Asked {opening}" if opening else caption
