"""The `berth config import` command."""

from typing import TYPE_CHECKING, Annotated

from berth.cli import common, config_files
from berth.cli.common import Context, Kubeconfig, Output
from berth.errors import BerthError

if TYPE_CHECKING:
    from extender.kube.client import Client
    from profiles.kueue.inventory import Inventory

_CONFIG_MAP = "/api/v1/namespaces/kueue-system/configmaps/kueue-manager-config"


def import_kueue(
    files: Annotated[list[str] | None, config_files.FILE] = None,
    output: Output = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Print a configuration for Kueue's objects, in files or else in the cluster.

    It changes nothing. What is not carried over is named in warnings.
    """
    from berth.config import versions
    from profiles.kueue import conversion, inventory

    kueue = inventory.Inventory()
    if files:
        kueue.add_texts(config_files.texts(files, inventory.MAX_BYTES))
    else:
        common.cluster(kubeconfig, context).run(lambda client: _read_cluster(client, kueue))
    config, warnings = conversion.convert(kueue)
    versions.check_size(config)
    common.warn(list(map(common.printable, warnings)))
    common.show(config.to_dict(), output)


async def _read_cluster(client: "Client", kueue: "Inventory") -> None:
    from extender.kube.client import ApiError
    from profiles.kueue import api, inventory

    served: dict[str, str] = {}
    for version in api.VERSIONS:
        root = f"/apis/{api.GROUP}/{version}"
        for resource in (await client.find(root) or {}).get("resources", ()):
            served.setdefault(resource["name"], f"{root}/{resource['name']}")
    if not served:
        raise BerthError(
            f"the cluster at {client.server} does not have Kueue. Choose another with --context, "
            "or give Kueue's objects with -f."
        )
    for plural in inventory.PLURALS.values():
        if plural in served:
            kueue.add_objects(await client.items(served[plural]))
    # The items of a built-in kind's list do not say their kind.
    namespaces = await client.items("/api/v1/namespaces")
    kueue.add_objects(each | {"kind": "Namespace"} for each in namespaces)
    try:
        kueue.add_objects([await client.get(_CONFIG_MAP)])
    except ApiError as error:
        if error.status not in (403, 404):
            raise
        kueue.warn(None, (), f"cannot read Kueue's settings in kueue-system: {error}")
