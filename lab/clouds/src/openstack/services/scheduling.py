# mypy: disable-error-code="import-not-found,import-untyped"
"""Placement."""

import os

import common
from placement import wsgi

os.environ["OS_PLACEMENT_CONFIG_DIR"] = str(common.STATE)
common.serve("placement", wsgi.init_application())
common.stay("scheduling")
