"""The one configuration object. Each field can be set by a `LUMINAL_*` environment variable."""

from pathlib import Path
from typing import Any, Literal
from urllib.parse import quote

from pydantic import Field, PositiveFloat, PositiveInt, ValidationError, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from luminal.client.login import luminal_home
from luminal_infra.errors import StartupError

MIB = 2**20
GIB = 2**30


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

    max_request_bytes: PositiveInt = 64 * MIB
    max_reply_bytes: PositiveInt = 256 * MIB
    max_graph_bytes: PositiveInt = 64 * GIB
    max_budget_seconds: PositiveFloat = 3600

    max_queued_requests: PositiveInt = 1024
    max_queued_bytes: PositiveInt = GIB
    queue_timeout_seconds: PositiveFloat = 60
    batch_seconds: PositiveFloat = 0.1
    max_batch_size: PositiveInt = 256

    gpus: str | None = None
    default_device: str = "cpu"
    gpu_memory_share: float = Field(0.85, gt=0, le=1)
    executor_threads: PositiveInt | None = None
    executor_memory_bytes: PositiveInt | None = None
    max_cache_bytes: PositiveInt | None = None
    executor_timeout_seconds: PositiveFloat = 300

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
            faults = (f"{fault['loc'][0]}: {fault['msg']}" for fault in error.errors())
            raise StartupError(
                f"Bad setting ({'; '.join(faults)}). Correct the option or its LUMINAL_ variable."
            ) from None
        except ValueError as error:
            raise StartupError(f"Bad setting ({error}). Write a list as JSON.") from None

    @property
    def database_url(self) -> str:
        return f"sqlite:///{quote(str(self.home / 'luminal.db'))}"

    @property
    def store_folder(self) -> Path:
        return self.home / "store"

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
