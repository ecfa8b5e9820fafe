"""The one configuration object. Each field can be set by a `LUMINAL_*` environment variable."""

from pathlib import Path
from typing import Any, Literal
from urllib.parse import quote

from pydantic import (
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic_settings import BaseSettings, SettingsConfigDict

from luminal.client.access import RequestRate
from luminal.client.login import luminal_home
from luminal_infra.errors import StartupError

MIB = 2**20
GIB = 2**30

# What each setting with a pattern must be, in words.
_FORMS = {
    "public_url": "a URL, such as https://models.example.com:8443",
    "database_url": "postgresql://USER:PASSWORD@HOST/NAME",
    "store_url": "s3://BUCKET/PREFIX, or a folder's absolute path",
    "store_endpoint": "an http:// or https:// URL",
    "ray_address": "HOST:PORT, or auto",
    "operator_key": "32 or more ASCII characters, with no spaces",
}


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="LUMINAL_", env_ignore_empty=True, frozen=True)

    home: Path = Field(default_factory=luminal_home)
    log_level: Literal["DEBUG", "INFO", "WARNING", "ERROR"] = "INFO"

    host: str = "127.0.0.1"
    port: int = Field(8443, ge=0, le=65535)
    tls: bool = True
    tls_cert: Path | None = None
    tls_key: Path | None = None
    public_url: str | None = Field(None, pattern=r"^https?://[^/\s]+(/\S*)?$")
    allow_origins: tuple[str, ...] = ()

    database_url: str | None = Field(None, pattern=r"^postgres(ql)?(\+psycopg)?://", repr=False)
    store_url: str | None = Field(None, pattern=r"^(s3://[^/\s]+|/)")
    store_endpoint: str | None = Field(None, pattern=r"^https?://")
    ray_address: str | None = Field(None, pattern=r"^(auto|[^/\s]+:\d+)$")
    operator_key: str | None = Field(None, pattern=r"^[!-~]{32,}$", repr=False)
    gateway_timeout_seconds: float = Field(10, ge=4)

    max_connections: PositiveInt = 4096
    client_timeout_seconds: PositiveFloat = 30
    max_request_bytes: PositiveInt = 64 * MIB
    max_inbound_bytes: PositiveInt = 2 * GIB
    max_reply_bytes: PositiveInt = 256 * MIB
    max_audio_seconds: PositiveFloat = 3600
    max_graph_bytes: PositiveInt = 64 * GIB
    max_request_operations: PositiveFloat = 1e14
    max_budget_seconds: PositiveFloat = 3600
    max_compile_seconds: PositiveFloat = 3600
    max_compile_bytes: PositiveInt | None = None

    quota_warm_copies: int = Field(16, ge=0)
    quota_stored_bytes: int = Field(10**12, ge=0)
    quota_search_seconds: float = Field(86400, ge=0, allow_inf_nan=False)
    garbage_seconds: PositiveFloat = 600

    default_rate: RequestRate | None = None
    max_waiting_jobs: PositiveInt = 10_000
    max_waiting_job_bytes: PositiveInt = GIB
    job_seconds: PositiveFloat = 24 * 3600
    disk_cache_bytes: PositiveInt = 64 * GIB

    max_queued_requests: PositiveInt = 1024
    max_queued_bytes: PositiveInt = GIB
    queue_timeout_seconds: PositiveFloat = 60
    batch_seconds: PositiveFloat = 0.1
    max_batch_size: PositiveInt = 256

    gpus: str | None = None
    min_executors: dict[str, NonNegativeInt] = {}
    max_executors: dict[str, NonNegativeInt] = {}
    default_device: str = "cpu"
    gpu_memory_share: float = Field(0.85, gt=0, le=1)
    executor_threads: PositiveInt | None = None
    executor_memory_bytes: PositiveInt | None = None
    max_cache_bytes: PositiveInt | None = None
    executor_timeout_seconds: PositiveFloat = 300
    executor_silence_seconds: PositiveFloat = 10
    executor_idle_seconds: PositiveFloat = 300
    quarantine_seconds: float = Field(600, gt=0, le=10**8)

    @model_validator(mode="before")
    @classmethod
    def _without_line_ends(cls, given: dict[str, Any]) -> dict[str, Any]:
        """A shell that reads a CRLF file leaves a CR on each value, even on an empty one."""
        return {
            name: value.rstrip("\r\n") if isinstance(value, str) else value
            for name, value in given.items()
            if value != "\r"
        }

    @field_validator("home", "tls_cert", "tls_key")
    @classmethod
    def _absolute(cls, path: Path | None) -> Path | None:
        # Other processes read these paths, with another working directory and another HOME.
        return path and path.expanduser().absolute()

    @classmethod
    def load(cls, **options: Any) -> "Settings":
        """The environment's settings, overridden by the options that are not None."""
        try:
            return cls(**{name: value for name, value in options.items() if value is not None})
        except ValidationError as error:
            faults = {str(fault["loc"][0]): fault["msg"] for fault in error.errors()}
            faults |= {name: f"It must be {_FORMS[name]}" for name in faults.keys() & _FORMS}
            causes = "; ".join(f"{name}: {fault}" for name, fault in faults.items())
            variables = " and ".join(f"LUMINAL_{name.upper()}" for name in faults)
            raise StartupError(
                f"Bad setting ({causes}). Correct {variables}, or the option that overrides it."
            ) from None
        except ValueError as error:
            raise StartupError(f"Bad setting ({error}). Write a list or a table as JSON.") from None

    def __reduce__(self) -> tuple[Any, ...]:
        """Settings are pickled only to reach Ray's workers, which get none of our secrets."""
        fields = dict(self, database_url=None, operator_key=None)
        if self.ray_address:  # The worker is on another machine, which has a home of its own.
            fields["store_url"] = self.store_url or str(self.store_folder)
            del fields["home"]
        return _arrive, (fields,)

    @property
    def executor_backstop_seconds(self) -> float:
        """For work that gets no answer, though its executor reports no model that hangs."""
        return 2 * self.executor_timeout_seconds

    @property
    def database(self) -> str:
        return self.database_url or f"sqlite:///{quote(str(self.home / 'luminal.db'))}"

    @property
    def store_folder(self) -> Path:
        return Path(self.store_url) if self.store_url else self.home / "store"

    @property
    def cache_folder(self) -> Path:
        """Whatever is here can be made again from the store."""
        return self.home / "cache"

    @property
    def run_folder(self) -> Path:
        """Locks and process records."""
        return self.home / "run"

    @property
    def scratch_folder(self) -> Path:
        """Uploads and compiles in progress; emptied at each start."""
        return self.home / "scratch"

    @property
    def log_file(self) -> Path:
        return self.home / "logs" / "platform.log"


def _arrive(fields: dict[str, Any]) -> Settings:
    return Settings.model_construct(**fields)
