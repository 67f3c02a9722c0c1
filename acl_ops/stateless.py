"""The stateless level of the API: configured on metadata, and given all its memory in a pack."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any, ClassVar

from acl_ops.definition import Definition, named_members
from acl_ops.device import Device, Launch, Region, open_device
from acl_ops.kernels import Kernel, views
from acl_ops.memory import MemoryInfo
from acl_ops.plan import Plan
from acl_ops.status import ConfigurationError, Status
from acl_ops.tensor import Tensor

TensorPack = Mapping[str, Tensor]  # by tensor name or workspace slot


class Stage:
    """The kernels of prepare or of run. They are bound anew only when their memory has moved."""

    def __init__(self, device: Device, kernels: list[Kernel]) -> None:
        self.slots = tuple(dict.fromkeys(view.slot for view in views(kernels)))
        self._device, self._kernels = device, kernels
        self._places: list[tuple[int, int]] = []
        self._launches: list[Launch] = []

    def __call__(self, regions: Mapping[str, Region]) -> None:
        # Launches keep their buffers alive, so an id cannot be reused while it is remembered here.
        places = [(id(regions[slot].buffer), regions[slot].offset) for slot in self.slots]
        with self._device.active():
            if places != self._places:
                self._launches = self._device.bind_all(self._kernels, regions)
                self._places = places
            self.launch()

    def launch(self) -> None:
        """On the memory of the last call, with the device active."""
        for launch in self._launches:
            launch()


class Configurable:
    """A definition on a back end, as `acl_ops.cpu`, `cl` and `gles` export it.

    `validate` and `configure` take the tensors and then the parameters, by position or by name.
    """

    definition: ClassVar[type[Definition]]
    backend: ClassVar[str]

    def __init__(self, device: Device | None = None) -> None:
        self.device = device or open_device(self.backend)
        self._plan: Plan | None = None

    @classmethod
    def validate(cls, *args: Any, device: Device | None = None, **named: Any) -> Status:
        """Judge `TensorInfo`s and parameters. `dst` may be None."""
        definition, infos = cls._arguments(args, named)
        try:
            definition.plan(device or open_device(cls.backend), infos)
        except ConfigurationError as error:
            return error.status
        return Status.ok()

    @property
    def plan(self) -> Plan:
        if self._plan is None:
            raise RuntimeError(f"{type(self).__name__} is not configured")
        return self._plan

    @property
    def method(self) -> str:
        """The name of the operator that does the work."""
        return self.plan.method

    def workspace(self) -> list[MemoryInfo]:
        return list(self.plan.workspace)

    @classmethod
    def _arguments(cls, args: tuple[Any, ...], named: dict[str, Any]) -> tuple[Definition, dict[str, Any]]:
        tensor_names = (*cls.definition.inputs, *cls.definition.outputs)
        names = (*tensor_names, *(field.name for field in fields(cls.definition)))  # type: ignore[arg-type]
        if len(args) > len(names):
            raise TypeError(f"{cls.__name__} takes {', '.join(names)}")
        values = dict(**dict(zip(names, args, strict=False)), **named)
        tensors: dict[str, Any] = {}
        for name in tensor_names:
            if (given := values.pop(name, None)) is not None:
                tensors |= named_members(name, given) if name in cls.definition.lists else {name: given}
        return cls.definition(**values), tensors


class Operator(Configurable):
    """The caller owns the tensors and the workspace, and may pass different ones each time."""

    def configure(self, *args: Any, **named: Any) -> Any:
        """Gives the `TensorInfo` of each output. Raises `ConfigurationError` for what `validate` refuses."""
        definition, infos = self._arguments(args, named)
        self._plan, self._infos = definition.plan(self.device, infos)
        self._run = Stage(self.device, self._plan.run)
        self._prepared = False
        return definition.results(self._infos)

    def prepare(self, pack: TensorPack) -> None:
        """Needs the weights and the persistent and prepare workspace. The first `run` calls it if need be."""
        stage = Stage(self.device, self.plan.prepare)
        stage(self._regions(stage, pack))
        for name in self._infos.keys() - self._run.slots:
            pack[name].mark_as_unused()
        self._prepared = True

    def run(self, pack: TensorPack) -> None:
        """Needs the tensors still in use and the persistent and temporary workspace."""
        if self._plan is None or not self._prepared:
            self.prepare(pack)
        self._run(self._regions(self._run, pack))

    def _regions(self, stage: Stage, pack: TensorPack) -> dict[str, Region]:
        sizes = {entry.slot: entry.size for entry in self.plan.workspace}
        for slot in stage.slots:
            if slot not in pack:
                raise ValueError(f"{slot}: missing from the pack")
            info = pack[slot].info
            if slot in sizes and info.total_bytes < sizes[slot]:
                raise ValueError(f"{slot}: has {info.total_bytes} bytes, needs {sizes[slot]}")
            if slot in self._infos and info != self._infos[slot]:
                raise ValueError(f"{slot}: is {info}, but was configured as {self._infos[slot]}")
        return {slot: pack[slot].region(self.device) for slot in stage.slots}
