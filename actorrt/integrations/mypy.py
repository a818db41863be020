"""A mypy plugin that gives a handle its class's methods: `plugins = ["actorrt.integrations.mypy"]`.

Annotations alone cannot say "the same methods, but each returns a future".
"""

import functools
from collections.abc import Callable

from mypy import errorcodes
from mypy.nodes import Decorator, FuncDef, TypeInfo
from mypy.plugin import AttributeContext, Plugin
from mypy.subtypes import find_member
from mypy.types import CallableType, FunctionLike, Instance, Overloaded, Type, UnionType, get_proper_type

_HANDLE = "actorrt.actors.client.handle.ActorHandle"
_FUTURE = "actorrt.actors.futures.AnyLoopFuture"
_STREAM = "actorrt.actors.client.call_futures.Stream"


class _HandlePlugin(Plugin):
    def get_attribute_hook(self, fullname: str) -> Callable[[AttributeContext], Type] | None:
        owner, _, name = fullname.rpartition(".")
        if owner == _HANDLE and not name.startswith(("__", "_ActorHandle__")):
            return functools.partial(self._method_of_handle, name)
        return None

    def _method_of_handle(self, name: str, context: AttributeContext) -> Type:
        handle = get_proper_type(context.type)
        actor = get_proper_type(handle.args[0]) if isinstance(handle, Instance) and handle.args else None
        if not isinstance(actor, Instance) or actor.type.fallback_to_any or actor.type.get("__getattr__"):
            return context.default_attr_type
        method, function = get_proper_type(find_member(name, actor, actor)), _function_of(actor, name)
        if not isinstance(method, FunctionLike):
            if function is None or function.is_property:  # Otherwise a decorator hides the method's type.
                message = f'Actor "{actor.type.name}" has no method "{name}"'
                context.api.fail(message, context.context, code=errorcodes.ATTR_DEFINED)
            return context.default_attr_type
        forms = [self._as_call(form, bool(function and function.is_generator)) for form in method.items]
        return forms[0] if len(forms) == 1 else Overloaded(forms)

    def _as_call(self, method: CallableType, is_generator: bool) -> CallableType:
        value = method.ret_type
        if isinstance(returned := get_proper_type(value), Instance) and returned.args:
            if is_generator:
                value = returned.args[0]
            elif returned.type.fullname == "typing.Coroutine":
                value = returned.args[2]
        return method.copy_modified(
            arg_types=[UnionType([it, self._generic("typing.Awaitable", it)]) for it in method.arg_types],
            ret_type=self._generic(_STREAM if is_generator else _FUTURE, value),
        )

    def _generic(self, fullname: str, argument: Type) -> Instance:
        symbol = self.lookup_fully_qualified(fullname)
        assert symbol is not None and isinstance(symbol.node, TypeInfo)
        return Instance(symbol.node, [argument])


def _function_of(actor: Instance, name: str) -> FuncDef | None:
    node = getattr(actor.type.get(name), "node", None)
    node = node.func if isinstance(node, Decorator) else node
    return node if isinstance(node, FuncDef) else None


def plugin(version: str) -> type[Plugin]:
    return _HandlePlugin
