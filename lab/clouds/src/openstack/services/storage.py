# mypy: disable-error-code="import-not-found,import-untyped"
# ruff: noqa: E402, I001, RUF100
"""Cinder's API, scheduler and volume service, in one process."""

import sys

import common
from cinder import monkey_patch

monkey_patch.patch()

from cinder import service
from cinder.wsgi import wsgi

sys.argv[1:] = common.config_args("cinder")
app = wsgi.initialize_application()
service.Service.create(binary="cinder-scheduler").start()
service.Service.create(
    binary="cinder-volume", host="lab@array", service_name="array"
).start()
common.serve("cinder", app)
common.stay("storage")
