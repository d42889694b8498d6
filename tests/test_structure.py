import ast

from tests.helpers import ROOT

# Each may import only those before it.
LAYERS = """keys limits core kinds links read project couple train sampling prepare heads fitted infer training write
scvi_hooks model workflow datasets metrics pl report commands cli __main__ __init__""".split()
KNOW_NO_MUDATA = {"core", "kinds", "project", "couple", "train", "prepare", "heads", "fitted"}


def imports():
    for path in (ROOT / "conaae").rglob("*.py"):
        layer = path.relative_to(ROOT / "conaae").parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                for alias in node.names:
                    yield layer, f"{getattr(node, 'module', '')}.{alias.name}".strip(".").split(".")


def test_imports_point_one_way():
    inner = {(layer, name[1]) for layer, name in imports() if name[0] == "conaae"}
    assert not {(layer, other) for layer, other in inner if LAYERS.index(other) > LAYERS.index(layer)}


def test_numerical_code_knows_nothing_of_mudata():
    users = {layer for layer, name in imports() if name[0] in ("mudata", "anndata") or name[:2] == ["conaae", "read"]}
    assert not users & KNOW_NO_MUDATA
