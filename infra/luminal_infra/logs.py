"""The platform's log: one rotating file."""

import logging
import time
from logging.handlers import RotatingFileHandler

from luminal_infra.settings import MIB, Settings


def configure_logging(settings: Settings) -> None:
    settings.log_file.parent.mkdir(parents=True, exist_ok=True)
    formatter = logging.Formatter("%(asctime)sZ %(levelname)s %(name)s: %(message)s")
    formatter.converter = time.gmtime
    handler = RotatingFileHandler(settings.log_file, maxBytes=20 * MIB, backupCount=4)
    handler.setFormatter(formatter)
    logging.basicConfig(level=settings.log_level, handlers=[handler], force=True)
    for library in ("alembic", "boto3", "botocore"):  # At DEBUG, boto3 would log its credentials.
        logging.getLogger(library).setLevel(logging.WARNING)
    logging.captureWarnings(True)
