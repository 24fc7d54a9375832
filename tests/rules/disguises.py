"""Changes to a source text that leave its meaning alone: comments, docstrings and new names."""

import ast
import builtins
import io
import itertools
import keyword
import re
import tokenize
from functools import cache
from pathlib import Path
from typing import NamedTuple

from mxlint import knowledge
from mxlint.knowledge.data import HANDLER_NAMES

PROVOCATIONS = [
    "import pytest",
    "import unittest; def test_net():",
    "from mxnet import np, npx; npx.set_np()",
    "gluon.metric",
    "mx.mod.Module, name_scope(), hybrid_forward",
    "net.hybridize()",
    "static_alloc=True, static_shape=False",
    "loss.backward(",
    "autograd.grad(create_graph=True)",
    "continue",
    "break, return, yield",
    "global x",
    "mx.gpu(0)",
    "asnumpy() asscalar() waitall()",
    "initialize(force_reinit=True)",
    "pickle.dump(copy.deepcopy(net))",
    "register_forward_hook",
    "time.time() benchmark",
    "num_workers=4, random.seed(0)",
    "if __name__ == '__main__':",
    "pending ) ] = {",
    "eval(exec(locals()))",
]
PRAGMAS = ["noqa: E501", "type: ignore", "pylint: disable=invalid-name", "pragma: no cover"]
MISLEADING = """net model loss total label ctx gpu is_train batch epoch step trainer loader
    debug args unused tmp constant metric params grads test_data val_loss hidden timer F pending"""
MISLEADING_CLASSES = """ClassifierWithLoss Criterion MySequential Sequential HybridSequential Dense
    Embedding Conv2D HybridLambda BatchNorm DataLoader NDArrayIter PrefetchingIter Trainer Resize
    Compose LSTM SimpleDataset TestModel Lock"""
MISLEADING_MEMBERS = """net model loss fit step update add export save data grad cast bind score
    predict backward_pass test_net eval_net demo_net train benchmark fused_unroll load_model
    save_model split resize waitall asnumpy try_gpu states"""
PROTOCOLS = """forward hybrid_forward backward handle inference preprocess postprocess model_fn
    reset iter_next getdata getlabel provide_data provide_label create_operator infer_shape
    list_arguments list_outputs run sum_metric num_inst on_message post put"""
"""Members that a library calls or reads, besides those that mxlint's knowledge lists."""
LABEL = re.compile(r"remark_\d+_")
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


class Commented(NamedTuple):
    text: str
    insertions: list[tuple[int, str]]
    """By their offsets in the original text, in order."""

    def original_offset(self, offset):
        for place, inserted in self.insertions:
            if offset <= place:
                break
            offset = max(place, offset - len(inserted))
        return offset


def with_comments(text, rng):
    """Each new comment and docstring holds a `LABEL` of its own."""
    tree, lines = ast.parse(text), text.split("\n")
    starts = [0, *itertools.accumulate(len(line) + 1 for line in lines)]
    names = sorted({node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}) or ["x"]
    numbers = itertools.count()

    def remark():
        name = rng.choice(names)
        about_name = rng.choice([name, f"{name} = None", f"{name}.shape", f"{name}[0] += 1"])
        return f"{rng.choice(PROVOCATIONS)} {about_name} remark_{next(numbers)}_"

    def comment():
        return f"# {rng.choice(PRAGMAS)}  # {remark()}" if rng.random() < 0.25 else f"# {remark()}"

    insertions = []
    for node in ast.walk(tree):
        if isinstance(node, (ast.Module, ast.ClassDef, *_FUNCTIONS)) and node.body:
            first = node.body[0]
            row = min(each.lineno for each in [first, *getattr(first, "decorator_list", ())])
            margin = lines[row - 1][: first.col_offset]
            if not margin.strip() and ast.get_docstring(node) is None and rng.random() < 0.6:
                docstring = f'"""{remark()}\n\n{margin}{remark()}\n{margin}"""'
                insertions.append((starts[row - 1], f"{margin}{docstring}\n"))
    string_depth, previous = 0, None
    for token in tokenize.generate_tokens(io.StringIO(text).readline):
        kind = tokenize.tok_name[token.type]
        string_depth += kind.endswith("STRING_START") - kind.endswith("STRING_END")
        start, margin = starts[token.start[0] - 1] + token.start[1], re.match(" *", token.line)[0]
        if string_depth:
            continue
        if kind in ("NEWLINE", "NL") and previous != "COMMENT" and token.line.strip():
            if rng.random() < 0.4:
                insertions.append((start, f"  {comment()}"))
        elif token.string == "(" and kind == "OP" and rng.random() < 0.08:
            insertions.append((start + 1, f"  {comment()}\n{margin}    "))
        if previous in ("NEWLINE", "INDENT", "DEDENT") and kind == "NAME" and rng.random() < 0.3:
            insertions.append((starts[token.start[0] - 1], f"{margin}{comment()}\n"))
        previous = kind
    insertions.sort(key=lambda each: each[0])
    for place, inserted in reversed(insertions):
        text = text[:place] + inserted + text[place:]
    return Commented(text, insertions)


def bare_code(text):
    """The text in a standard layout, without comments and docstrings."""
    tree = ast.parse(text)
    for node in ast.walk(tree):
        has_body = isinstance(node, (ast.Module, ast.ClassDef, *_FUNCTIONS))
        if has_body and ast.get_docstring(node) is not None:
            node.body = node.body[1:] or [ast.Pass()]
    return ast.unparse(tree) + "\n"


def with_new_names(text, rng, misleading, elsewhere=""):
    """Rename variables in `bare_code`, but for those that the text `elsewhere` may import."""
    tree = ast.parse(text)
    nodes = list(ast.walk(tree))
    fixed = {*dir(builtins), *keyword.kwlist, *re.findall(r"\w+", elsewhere), *_fixed_names(nodes)}
    variables = [node for node in nodes if isinstance(node, ast.Name)]
    assigned = {node.id for node in variables if isinstance(node.ctx, ast.Store)}
    old = sorted(name for name in assigned - fixed if not name.startswith("__"))
    taken = fixed | {node.arg for node in nodes if isinstance(node, ast.arg)}
    taken |= {node.id for node in variables} - set(old)
    pool = sorted({*MISLEADING.split(), *old} - taken) if misleading else []
    rng.shuffle(pool)
    fresh = (name for number in itertools.count() if (name := f"v{number}") not in taken)
    _rename(tree, dict(zip(old, itertools.chain(pool, fresh), strict=False)))
    return ast.unparse(tree) + "\n"


def _fixed_names(nodes):
    """Names that are also bound, or may be looked up, in some other way than as variables."""
    for node in nodes:
        if isinstance(node, ast.alias):
            yield (node.asname or node.name).partition(".")[0]
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.value
        elif isinstance(name := getattr(node, "name", None), str):
            yield name
        if isinstance(node, ast.ClassDef):
            members = (each for each in node.body if not isinstance(each, _FUNCTIONS))
            inner = (each for member in members for each in ast.walk(member))
            yield from (each.id for each in inner if isinstance(each, ast.Name))


def _rename(node, names):
    if isinstance(node, ast.Name):
        node.id = names.get(node.id, node.id)
    elif isinstance(node, ast.Global | ast.Nonlocal):
        node.names = [names.get(name, name) for name in node.names]
    body, inner = [], names
    if isinstance(node, (ast.Lambda, *_FUNCTIONS)):
        # Parameters keep their names, since callers may pass them by keyword.
        parameters = {each.arg for each in ast.walk(node.args) if isinstance(each, ast.arg)}
        inner = {old: new for old, new in names.items() if old not in parameters}
        body = node.body if isinstance(node.body, list) else [node.body]
    for child in ast.iter_child_nodes(node):
        _rename(child, inner if child in body else names)


def with_new_definitions(texts, rng, misleading):
    """Rename the classes, functions, methods and attributes that a project defines, in all files.

    A misleading name may be a library's, a variable's, or that of another class's attribute.
    """
    trees = {name: ast.parse(text) for name, text in texts.items()}
    nodes = [node for tree in trees.values() for node in ast.walk(tree)]
    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    fixed = _fixed_definitions(
        nodes, {part for name in texts for part in name.with_suffix("").parts}
    )
    taken = {word for text in texts.values() for word in re.findall(r"\w+", text)}
    numbers = itertools.count()

    def new_names(old, pool, unusable):
        free = sorted(set(pool.split()) - unusable) if misleading else []
        rng.shuffle(free)
        found = {name: free.pop() if free else f"d{next(numbers)}" for name in sorted(old)}
        unusable.update(found.values())
        return found

    classes = [node for node in nodes if isinstance(node, ast.ClassDef)]
    functions = {node.name for node in nodes if isinstance(node, _FUNCTIONS)}
    names = new_names({each.name for each in classes} - fixed, MISLEADING_CLASSES, taken)
    names |= new_names(functions - fixed, MISLEADING_MEMBERS, taken)
    for node in nodes:
        for field in ("id", "arg", "attr", "name"):
            if getattr(node, field, None) in names:
                setattr(node, field, names[getattr(node, field)])

    members = {node.attr for node in attributes} | functions | set(names.values())
    members |= {node.id for cls in classes for node in _class_variables(cls)}
    stored = {e.attr for e in attributes if _is_on_self(e) and isinstance(e.ctx, ast.Store)}
    stored -= fixed | functions | {e.id for cls in classes for e in _class_variables(cls)}
    stored -= set(names.values())
    private = []
    for cls in classes:
        is_alone = not any(isinstance(e, ast.Name) for each in classes for e in each.bases)
        own = [e for e in ast.walk(cls) if isinstance(e, ast.Attribute) and _is_on_self(e)]
        if is_alone:
            private.append((own, stored - {e.attr for e in attributes if e not in own}))
    shared = stored.difference(*(old for _, old in private))
    renamings = [(attributes, new_names(shared, MISLEADING_MEMBERS, members))]
    renamings += [(own, new_names(old, MISLEADING_MEMBERS, set(members))) for own, old in private]
    for places, new in renamings:
        for node in places:
            node.attr = new.get(node.attr, node.attr)
    return {name: ast.unparse(tree) + "\n" for name, tree in trees.items()}


def _is_on_self(attribute):
    return getattr(attribute.value, "id", "") == "self"


def _class_variables(cls):
    members = (each for each in cls.body if not isinstance(each, _FUNCTIONS))
    return [each for member in members for each in ast.walk(member) if isinstance(each, ast.Name)]


def _fixed_definitions(nodes, modules):
    """Names that a library fixes, or that the program also looks up in some other way."""
    fixed = {*dir(builtins), *PROTOCOLS.split(), *modules}
    for node in nodes:
        match node:
            case ast.Constant(value=str(text)):
                fixed.update(re.findall(r"\w+", text.replace("-", "_")), re.findall(r"\w+", text))
                fixed.add(text.lstrip("-").replace("-", "_"))
            case ast.Global(names=names) | ast.Nonlocal(names=names):
                fixed.update(names)
            case ast.keyword(arg=name) | ast.alias(asname=str(name)):
                fixed.add(name)
            case ast.Import(names=aliases):
                fixed.update(part for each in aliases for part in each.name.split("."))
            case ast.ImportFrom(level=0, module=module) if module.split(".")[0] not in modules:
                fixed.update(each.name for each in node.names)
            case ast.Attribute(attr=name) if name in _library_words() or name.startswith("__"):
                fixed.add(name)
            case ast.ClassDef(body=body):
                methods = {each.name for each in body if isinstance(each, _FUNCTIONS)}
                fixed |= methods & _library_words() | {e for e in methods if e.startswith("_")}
            case ast.FunctionDef(name="hybrid_forward", args=parameters):
                fixed.update(each.arg for each in parameters.args)
            case ast.FunctionDef(name=name) if name in HANDLER_NAMES:
                fixed.add(name)
    return fixed


@cache
def _library_words():
    folder = Path(knowledge.__file__).parent
    texts = (path.read_text() for path in (*folder.glob("*.py"), *folder.glob("tables/*")))
    return {word for text in texts for word in re.findall(r"\w+", text)}
