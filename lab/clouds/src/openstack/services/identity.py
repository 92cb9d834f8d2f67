# mypy: disable-error-code="import-not-found,import-untyped"
"""Keystone, with the lab's addresses in its catalog."""

import os
import sys
import uuid

import common
from keystone.common import provider_api
from keystone.server import wsgi

SERVICES = {
    "identity": ("keystone", "/v3"),
    "compute": ("nova", "/v2.1"),
    "volumev3": ("cinder", "/v3/$(project_id)s"),
    "placement": ("placement", ""),
}


def publish_catalog() -> None:
    """Clients come through the lab's front; the services reach each other directly."""
    catalog = provider_api.ProviderAPIs.catalog_api
    for kind, (name, path) in SERVICES.items():
        service = {"id": uuid.uuid4().hex, "type": kind, "name": name, "enabled": True}
        catalog.create_service(service["id"], service)
        port = os.environ[f"LAB_PORT_{name.upper()}"]
        for interface, base in (
            ("public", f"{os.environ['LAB_FRONT']}/{name}"),
            ("internal", f"http://127.0.0.1:{port}"),
        ):
            endpoint = {
                "id": uuid.uuid4().hex,
                "service_id": service["id"],
                "region_id": "RegionOne",
                "interface": interface,
                "url": base + path,
                "enabled": True,
            }
            catalog.create_endpoint(endpoint["id"], endpoint)


sys.argv[1:] = common.config_args("keystone")
app = wsgi.initialize_public_application()
publish_catalog()
common.serve("keystone", app)
common.stay("identity")
