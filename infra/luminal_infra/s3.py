"""The object store in an S3 bucket."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import boto3
from boto3.exceptions import Boto3Error
from boto3.s3.transfer import TransferConfig
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from s3transfer.exceptions import RetriesExceededError, S3DownloadFailedError

from luminal.text import variable
from luminal_infra.errors import StartupError, UnavailableError
from luminal_infra.settings import MIB
from luminal_infra.store import Stored, checked, lost, replacing

if TYPE_CHECKING:
    from types_boto3_s3 import S3Client

# Few and short attempts, since a request may be waiting.
_PATIENCE = Config(
    connect_timeout=2,
    read_timeout=20,
    retries={"mode": "standard", "total_max_attempts": 2},
    max_pool_connections=32,
)
_PARTS = TransferConfig(
    multipart_threshold=16 * MIB, multipart_chunksize=16 * MIB, io_chunksize=MIB
)
_FAULTS = (BotoCoreError, Boto3Error, ClientError, RetriesExceededError, S3DownloadFailedError)
_log = logging.getLogger(__name__)


class S3Store:
    """Credentials and the region come from where AWS's tools look for them."""

    def __init__(self, url: str, endpoint: str | None) -> None:
        # The operator who wants an instance's credentials sets this to false.
        os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")
        os.environ.update({name: variable(name) for name in os.environ if name.startswith("AWS_")})
        parts = urlsplit(url)
        self._url = url
        self._bucket = parts.netloc
        self._prefix = f"{parts.path.strip('/')}/".lstrip("/")
        self._client: S3Client
        try:
            self._client = boto3.Session().client("s3", endpoint_url=endpoint, config=_PATIENCE)
        except (BotoCoreError, ValueError) as error:
            raise self._unusable(error) from None

    def check(self) -> None:
        try:
            self._client.list_objects_v2(Bucket=self._bucket, Prefix=self._prefix, MaxKeys=1)
        except _FAULTS as error:
            raise self._unusable(error) from None

    def put(self, key: str, source: Path) -> None:
        with self._reaching(key):
            self._client.upload_file(str(source), self._bucket, self._name(key), Config=_PARTS)

    def has(self, key: str) -> bool:
        return self.size(key) is not None

    def size(self, key: str) -> int | None:
        with self._reaching(key):
            try:
                head = self._client.head_object(Bucket=self._bucket, Key=self._name(key))
            except ClientError as error:
                if _is_missing(error):
                    return None
                raise
        return head["ContentLength"]

    def get(self, key: str, target: Path) -> None:
        with self._reaching(key), replacing(target) as partial, partial.open("wb") as file:
            self._client.download_fileobj(self._bucket, self._name(key), file, Config=_PARTS)
            file.flush()
            os.fsync(file.fileno())  # Or a power cut could leave half a file in the cache.

    def list(self, prefix: str = "") -> Iterator[Stored]:
        folder = f"{self._name(prefix.rstrip('/'))}/" if prefix else self._prefix
        pages = self._client.get_paginator("list_objects_v2")
        with self._reaching(prefix):
            for page in pages.paginate(Bucket=self._bucket, Prefix=folder):
                for found in page.get("Contents", ()):
                    key = found["Key"].removeprefix(self._prefix)
                    yield Stored(key, found["Size"], found["LastModified"])

    def delete(self, key: str) -> None:
        with self._reaching(key):
            self._client.delete_object(Bucket=self._bucket, Key=self._name(key))

    def _name(self, key: str) -> str:
        return self._prefix + checked(key)

    @contextmanager
    def _reaching(self, key: str) -> Iterator[None]:
        """The cause names the operator's hosts, so it goes to the log and not to the caller."""
        try:
            yield
        except _FAULTS as error:
            if isinstance(error, ClientError) and _is_missing(error):
                raise lost(key) from None
            _log.warning("The object store failed on %s: %s", key, error)
            raise UnavailableError(
                "The platform cannot reach its object store. Retry.", code="store_unavailable"
            ) from None

    def _unusable(self, error: Exception) -> StartupError:
        return StartupError(
            f"Cannot use the object store {self._url}: {str(error).rstrip('.')}. Check that the "
            "bucket exists, and LUMINAL_STORE_ENDPOINT, AWS_ACCESS_KEY_ID and "
            "AWS_SECRET_ACCESS_KEY."
        )


def _is_missing(error: ClientError) -> bool:
    return error.response.get("Error", {}).get("Code") in ("404", "NoSuchKey")
