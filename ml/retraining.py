"""The nightly job: import new and changed files, then train each show that could improve."""

import logging
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace

from ml.common.budget import Progress, ignore_progress
from ml.common.database import translate_database_errors
from ml.errors import UserError
from ml.generator.backends.interface import select_training_server
from ml.plan import Plan
from ml.shows.importing import import_show, refresh_sources
from ml.shows.library import Library
from ml.shows.show import LINES_FILE, Show
from ml.shows.versions import DamagedVersionError
lazy from ml.retrieval.encoders import find_embedder
lazy from ml.retrieval.index import LineIndex
lazy from ml.training import train

_MAX_LISTED_FILES = 3

logger = logging.getLogger(__name__)


def retrain(
    library: Library, plan: Plan, only: str | None = None, progress: Progress = ignore_progress
) -> Iterator[tuple[str, str]]:
    """Retrain every show, or the show `only`, and yield (name, message) for each.

    Without `only`, an error in one show becomes its message, and the other shows still run.
    """
    with library.acquire_training_lock():
        library.prune_ignore_markers()
        for directory in library.list_inbox(only):
            name = directory.name
            try:
                with translate_database_errors(library.get_directory(name) / LINES_FILE):
                    import_show(library, name, [str(directory)], None, progress, keep_missing=True)
                    update_search_index(library, name)
            except Exception as error:
                yield name, _log_and_describe_failure(name, error)
        for name in [only] if only else library.list_names():
            try:
                with (
                    translate_database_errors(library.get_directory(name) / LINES_FILE),
                    library.open(name) as show,
                ):
                    result = show.name, _retrain_show(show, plan, progress)
            except Exception as error:
                if only:
                    raise
                result = name, _log_and_describe_failure(name, error)
            yield result


def update_search_index(library: Library, name: str) -> None:
    """Index the changed lines of the show `name`, if it is trained and so can be queried.

    Call after an edit. Otherwise the next query does it, and delays the queries of every show.
    """
    with library.open(name) as show:
        if show.versions.get_live_number() is not None:
            LineIndex(show).db.close()


def _log_and_describe_failure(name: str, error: Exception) -> str:
    """Return a message for `error`, logging the traceback of an unexpected one."""
    if isinstance(error, UserError):
        return str(error)
    logger.error("Retraining %s failed", name, exc_info=error)
    return f"Skipped after an unexpected error: {error!r}."


def _retrain_show(show: Show, plan: Plan, progress: Progress) -> str:
    skipped = refresh_sources(show, progress).skipped
    update_search_index(Library.from_show(show), show.name)
    notes = [f"Skipped {file}: {reason}" for file, reason in skipped[:_MAX_LISTED_FILES]]
    return " ".join([*_train_if_outdated(show, plan, progress), *notes])


def _train_if_outdated(show: Show, plan: Plan, progress: Progress) -> list[str]:
    """Train `show` unless its models are intact and converged, and return the run's notes."""
    version = None
    try:
        version = show.versions.find_live_version()
        is_intact = bool(version and version.verify_digests())
    except DamagedVersionError:
        is_intact = False
    base = None if version and version.from_scratch else plan.base
    run = show.versions.load_latest_run()
    if (
        is_intact
        and run
        and run.settled
        and run.minutes >= plan.minutes
        and (run.revision, run.base, run.encoder) == (show.revision, base, plan.encoder)
        and run.uses_server == bool(select_training_server(replace(plan, base=base)))
        and not _needs_embeddings(show, plan)
    ):
        return ["Nothing has changed, and training has converged."]
    return train(show, replace(plan, base=base), progress).notes


def _needs_embeddings(show: Show, plan: Plan) -> bool:
    """Return whether training by `plan` would add embeddings, as after `index.db` is rebuilt."""
    index = LineIndex(show, check_integrity=True)
    with closing(index.db):
        is_complete = index.has_all_embeddings(plan.encoder)
    return bool(plan.minutes and not is_complete and find_embedder(plan.encoder))
