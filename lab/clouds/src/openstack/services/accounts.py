# mypy: disable-error-code="import-not-found,import-untyped"
"""Keystone's schema, keys and accounts. Runs once, for the pristine database."""

import uuid

import common
from keystone import server
from keystone.cmd import bootstrap
from keystone.common import fernet_utils, provider_api
from keystone.common.sql import upgrades
from oslo_config import cfg

server.configure(config_files=common.config_args("keystone")[1:])
upgrades.offline_sync_database_to_version()
for section in (cfg.CONF.fernet_tokens, cfg.CONF.fernet_receipts, cfg.CONF.credential):
    keys = fernet_utils.FernetUtils(section.key_repository, 3, "lab")
    keys.create_key_directory()
    keys.initialize_key_repository()

admin = bootstrap.Bootstrapper()
admin.admin_username = admin.project_name = admin.admin_role_name = "admin"
admin.admin_password = "admin-secret"
admin.region_id = "RegionOne"
admin.bootstrap()

apis = provider_api.ProviderAPIs
roles = {role["name"]: role["id"] for role in apis.role_api.list_roles()}
apis.assignment_api.add_role_to_user_and_project(
    admin.admin_user_id, admin.project_id, roles["service"]
)
project = {"id": uuid.uuid4().hex, "name": "lab", "domain_id": "default"}
apis.resource_api.create_project(project["id"], project)
for role in ("member", "reader"):
    user = apis.identity_api.create_user(
        {
            "name": role,
            "password": f"{role}-secret",
            "domain_id": "default",
            "enabled": True,
        }
    )
    apis.assignment_api.add_role_to_user_and_project(
        user["id"], project["id"], roles[role]
    )
