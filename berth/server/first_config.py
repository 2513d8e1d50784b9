"""The import of a file as the first configuration. It never replaces one that was applied."""

import logging

from berth import paths
from berth.config import versions
from berth.errors import BerthError
from berth.server import config_admission
from extender.kube.client import ApiError, Client
from profiles import keys
from profiles.config import scheduler_config
from profiles.config.problems import ConfigError
from webhook.patch import Patch

log = logging.getLogger(__name__)


async def import_file(client: Client, path: str, *, single_scheduler: bool) -> None:
    if await client.find(paths.CONFIG) or await versions.history(client):
        return
    # The file is read only now, so that a stale one cannot stop the upgrade of a working system.
    try:
        config, warnings = scheduler_config.load([(path, scheduler_config.read_file(path))])
        resource = {
            "apiVersion": keys.API_VERSION,
            "kind": keys.CONFIG_KIND,
            "metadata": {"name": keys.CONFIG_NAME},
            "spec": config.dump(),
        }
        config_admission.read(resource, single_scheduler=single_scheduler)
    except ConfigError as error:
        raise BerthError(f"the initial configuration is invalid:\n{error}") from None
    config_admission.note_author(Patch(resource), resource, "initial configuration")
    try:
        await client.post(paths.CONFIGS, resource)
    except ApiError as error:
        if error.status != 409:
            raise
    else:
        log.info("initial configuration imported", extra={"warnings": warnings})
