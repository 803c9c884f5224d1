"""A stand-in for torch.nn.Module, for the Pythons that the tests have no torch for."""


class Module:
    def __init__(self, forward=None, **children):
        self.__dict__["_modules"] = children
        self.forward = forward

    def __getattr__(self, name):
        return self._modules[name]

    def _wrapped_call_impl(self, *arguments, **keywords):
        return self.forward(self, *arguments, **keywords)

    __call__ = _wrapped_call_impl
