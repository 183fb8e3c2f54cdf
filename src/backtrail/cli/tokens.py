"""`backtrail token`: who may use the console and its API."""

import sys
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from backtrail.cli.output import JsonOption, print_json

if TYPE_CHECKING:
    from backtrail.observability.console.tokens import TokenStore

app = typer.Typer()
token = typer.Typer(help="Add, list and revoke the console's tokens.", no_args_is_help=True)
app.add_typer(token, name="token")

Name = Annotated[str, typer.Argument(metavar="NAME", help="Recorded with its holder's decisions.")]


@token.command()
def add(
    name: Name,
    role: Annotated[
        Literal["ingest", "viewer", "approver", "admin"], typer.Option(help="What it may do.")
    ],
    tenant: Annotated[str | None, typer.Option(help="Limit it to this tenant's runs.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Make a token and print it. Only its hash is kept."""
    made = _store().add(name, role, tenant)
    if as_json:
        print_json({"name": name, "role": role, "tenant": tenant, "token": made})
    else:
        print(made)
        print(f"Give this to {name}. It cannot be shown again.", file=sys.stderr)


@token.command("list")
def list_tokens(as_json: JsonOption = False) -> None:
    """List the tokens' names, roles and tenants."""
    found = _store().all()
    if as_json:
        return print_json([each.model_dump(exclude={"sha256"}) for each in found])
    width = max((len(each.name) for each in found), default=0)
    for each in found:
        tenant = f"  tenant {each.tenant}" if each.tenant else ""
        print(f"{each.name:{width}}  {each.role:8}  added {each.created_at:%Y-%m-%d}{tenant}")
    if not found:
        print("There are no tokens. `backtrail token add` makes one.")
    return None


@token.command()
def revoke(name: Name, as_json: JsonOption = False) -> None:
    """End a token at once, and sign out the browsers that use it."""
    _store().revoke(name)
    if as_json:
        print_json({"revoked": name})
    else:
        print(f"The token of {name} is revoked.")


def _store() -> "TokenStore":
    from backtrail.engine.server.home import chosen_namespace, namespace_folder, open_home
    from backtrail.observability.console.tokens import TokenStore

    home = open_home(None, embedded=False, create=True)
    return TokenStore(namespace_folder(home, chosen_namespace()))
