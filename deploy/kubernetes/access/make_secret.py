"""Stores new tokens and a certificate as the Secret convserve-credentials, unless it exists.

usage: python make_secret.py SERVICE_ACCOUNT_FOLDER
"""

import json
import os
import ssl
import sys
from http import HTTPStatus
from http.client import HTTPSConnection
from pathlib import Path

from convserve.server.security.first_start import TOKENS, new_certificate, new_tokens

account = Path(sys.argv[1])
files = {name: it.decode() for name, it in {TOKENS: new_tokens(), **new_certificate()}.items()}
files["run-token"] = dict(map(str.split, files[TOKENS].splitlines()))["run"]  # for callers' pods

api = HTTPSConnection(
    os.environ["KUBERNETES_SERVICE_HOST"],
    int(os.environ["KUBERNETES_SERVICE_PORT"]),
    timeout=30,
    context=ssl.create_default_context(cafile=account / "ca.crt"),
)
api.request(
    "POST",
    f"/api/v1/namespaces/{(account / 'namespace').read_text()}/secrets",
    json.dumps({"metadata": {"name": "convserve-credentials"}, "stringData": files}),
    {
        "Authorization": f"Bearer {(account / 'token').read_text()}",
        "Content-Type": "application/json",
    },
)
response = api.getresponse()
if response.status not in (HTTPStatus.CREATED, HTTPStatus.CONFLICT):
    sys.exit(f"the Secret was not made: {response.status} {response.read().decode()}")
