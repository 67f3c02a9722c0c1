"""The convenient level of the API: a function holds its tensors and looks after its workspace."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from acl_ops.device import Device, Region
from acl_ops.memory import Lifetime, MemoryManager, Pool
from acl_ops.stateless import Configurable, Stage
from acl_ops.tensor import HostTensor, Tensor, element_strides
from acl_ops.tensor_info import TensorInfo


class Function(Configurable):
    """Tensors are `Tensor`s, `HostTensor`s, or numpy arrays in the first layout that the operator supports.

    Functions that are given one `memory_manager` share their temporary workspace.
    """

    def __init__(self, memory_manager: MemoryManager | None = None, device: Device | None = None) -> None:
        super().__init__(device)
        self._memory_manager = memory_manager or MemoryManager()
        self._persistent: dict[str, Region] | None = None
        self._bound_to: object = None  # the state of the memory at the last run
        self._ready_at = -1  # `Tensor.frees` then, if a run needs nothing but its launches

    def configure(self, *args: Any, **named: Any) -> Any:
        """Gives `dst`, or a tuple if there are other outputs. Those that were left out are made.

        Raises `ConfigurationError` for what `validate` refuses.
        """
        definition, given = self._arguments(args, named)
        tensors: dict[str, Tensor | HostTensor] = {
            name: HostTensor(tensor, definition.layouts[0]) if isinstance(tensor, np.ndarray) else tensor
            for name, tensor in given.items()
        }
        plan, infos = definition.plan(self.device, {name: self._info(t) for name, t in tensors.items()})
        tensors |= {name: Tensor(info) for name, info in infos.items() if name not in tensors}
        self._written = definition.names(definition.outputs, infos)
        outputs = (*self._written, *definition.names(definition.state, infos))
        for name, tensor in tensors.items():
            if isinstance(tensor, Tensor):
                tensor.place(self.device)
            elif name in outputs and not tensor.array.flags.writeable:
                raise ValueError(f"{name}: the array is read-only")
        self._plan, self._tensors, self._outputs = plan, tensors, outputs
        self._copies = {  # of the arrays that the device cannot use where they are
            name: Tensor(infos[name], self.device)
            for name, tensor in tensors.items()
            if isinstance(tensor, HostTensor) and infos[name].explicit_strides is None
        }
        self._infos = infos
        self._run = Stage(self.device, plan.run)
        self._persistent, self._bound_to, self._ready_at = None, None, -1
        return definition.results(tensors)

    def prepare(self) -> None:
        """Pack the weights, mark them as unused and let go of them. The first `run` calls it if need be."""
        stage = Stage(self.device, self.plan.prepare)
        if self._persistent is not None:
            return
        with self.device.active():
            persistent = self._allocate(Lifetime.PERSISTENT)
            stage(persistent | self._allocate(Lifetime.PREPARE) | self._regions(stage.slots))
        self._persistent = persistent
        for name in self._tensors.keys() - self._run.slots:
            if (weights := self._tensors.pop(name)) not in self._tensors.values():
                weights.mark_as_unused()
            self._copies.pop(name, None)

    def run(self) -> None:
        """Arrays hold the result on return. With `Tensor`s alone, a GPU may still be working."""
        if self._ready_at == Tensor.frees:
            return self._run.launch()
        if self._persistent is None:
            self.prepare()
        pool = self._memory_manager.borrow(self.device)
        try:
            with self.device.active():
                self._run_in(pool)
        finally:
            self._memory_manager.give_back(self.device, pool)

    def _run_in(self, pool: Pool) -> None:
        if self._bound_to == (pool.version, Tensor.frees) and not self._copies:
            return self._run.launch()
        assert self._persistent is not None
        temporary = pool.regions(
            entry for entry in self.plan.workspace if entry.lifetime is Lifetime.TEMPORARY
        )
        self._run(self._persistent | temporary | self._regions(self._run.slots))
        self._bound_to = pool.version, Tensor.frees
        if self.device.shares_host_memory and not (temporary or self._copies):
            self._ready_at = Tensor.frees
        for name in self._outputs:
            if name in self._copies and isinstance(tensor := self._tensors[name], HostTensor):
                tensor.array[...] = self._copies[name].read()

    def _info(self, tensor: Tensor | HostTensor) -> TensorInfo:
        if isinstance(tensor, HostTensor) and self.device.shares_host_memory:
            return replace(tensor.info, explicit_strides=element_strides(tensor.array))
        return tensor.info

    def _allocate(self, lifetime: Lifetime) -> dict[str, Region]:
        entries = [entry for entry in self.plan.workspace if entry.lifetime is lifetime]
        return {entry.slot: Region(self.device.allocate(entry.size)) for entry in entries}

    def _regions(self, slots: Iterable[str]) -> dict[str, Region]:
        return {name: self._region(name) for name in slots if name in self._tensors}

    def _region(self, name: str) -> Region:
        """Where the device finds the tensor, with its present values."""
        tensor, info = self._tensors[name], self._infos[name]
        if isinstance(tensor, Tensor):
            return tensor.region(self.device)
        if name not in self._copies:
            return Region(tensor.array, -info.offset * info.dtype.size)
        if name not in self._written:
            self._copies[name].write(tensor.array)
        return self._copies[name].region(self.device)
