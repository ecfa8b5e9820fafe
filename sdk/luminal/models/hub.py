"""A repository of the Hugging Face Hub as a `Folder`, whose files are downloaded on first use."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from huggingface_hub import HfApi, constants, errors

from luminal.errors import FormatError, LuminalError
from luminal.models.folder import Folder

_REFERENCE = re.compile(r"hf:(?P<repository>[\w.-]+/(?P<name>[\w.-]+))(@(?P<revision>\S+))?")
_ADVICE = (
    (errors.GatedRepoError, "it is gated; accept its terms on the Hub and set HF_TOKEN"),
    (errors.RepositoryNotFoundError, "no such model is visible; check its name and HF_TOKEN"),
    (errors.RevisionNotFoundError, "it has no such revision; check the part after the @"),
)


def open_repository(reference: str) -> Folder:
    """The folder that `hf:ORG/NAME[@REVISION]` names, with every file from one commit."""
    if not (match := _REFERENCE.fullmatch(reference)):
        raise FormatError(f"{reference!r} is not of the form hf:ORG/NAME or hf:ORG/NAME@REVISION.")
    constants.HF_HUB_DISABLE_TELEMETRY = True
    hub, repository = HfApi(), match["repository"]
    # Only a listing tells a file that does not exist from one that could not be fetched, and a
    # model would load without its modules.json, and give other vectors.
    with _explained(reference):
        listing = hub.model_info(repository, revision=match["revision"], timeout=30)
    files = {file.rfilename for file in listing.siblings or ()}

    def fetch(file: str) -> Path:
        with _explained(f"{file} of {reference}"):
            return Path(hub.hf_hub_download(repository, file, revision=listing.sha))

    return Folder(match["name"], files.__contains__, fetch)


@contextmanager
def _explained(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Which HTTP library's errors get through depends on the release.
        general = f"{' '.join(str(error).split())} Try again, or give the path of a local copy"
        advice = next((text for kind, text in _ADVICE if isinstance(error, kind)), general)
        raise LuminalError(f"Cannot download {what}: {advice}.") from error
