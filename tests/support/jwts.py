"""Keys and JWTs for a server in operator mode, as managed NATS services run."""

import base64
import json
import os

import nkeys


def new_key(prefix):
    return nkeys.from_seed(nkeys.encode_seed(os.urandom(32), prefix))


def issue_jwt(issuer, subject, **claims):
    def encode(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=")

    header = {"typ": "JWT", "alg": "ed25519-nkey"}
    body = {
        "iss": issuer.public_key.decode(),
        "sub": subject.public_key.decode(),
        "nats": {"version": 2, **claims},
    }
    signed = b".".join(encode(json.dumps(part).encode()) for part in (header, body))
    return (signed + b"." + encode(issuer.sign(signed))).decode()


def operator_mode(**account_limits):
    """Return a server's settings with one account, and the text of its user's .creds file."""
    operator, user = new_key(nkeys.PREFIX_BYTE_OPERATOR), new_key(nkeys.PREFIX_BYTE_USER)
    account, system = (new_key(nkeys.PREFIX_BYTE_ACCOUNT) for _ in range(2))
    limits = {"subs": -1, "data": -1, "payload": -1}
    config = {
        "operator": issue_jwt(operator, operator, type="operator"),
        "system_account": system.public_key.decode(),
        "resolver": "MEMORY",
        "resolver_preload": {
            key.public_key.decode(): issue_jwt(
                operator, key, type="account", limits=limits | {"conn": -1} | more
            )
            for key, more in ((account, account_limits), (system, {}))
        },
    }
    creds = (
        f"-----BEGIN NATS USER JWT-----\n{issue_jwt(account, user, type='user', **limits)}\n"
        "------END NATS USER JWT------\n\n"
        f"-----BEGIN USER NKEY SEED-----\n{user.seed.decode()}\n------END USER NKEY SEED------\n"
    )
    return config, creds
