"""The steps of a stage schedule, each drawn at random. They say which of them are known to be legal."""

from __future__ import annotations

from collections.abc import Sequence
from random import Random
from typing import Any

from fuzz.session import Session
from treadle import te, tir
from treadle.ir import IterVar
from treadle.te.stage import Attach

FACTORS = (1, 2, 2, 3, 3, 4, 4, 4, 5, 7, 8, 8, 16)
#: How the reducers are written whose steps may be taken in any order, and those that may be factored too.
FACTORING = ("te.sum", "te.min", "te.max", ": x * y,", ": x ^ y,", "te.any", "te.all", "te.max(x[1]")
COMMUTING = (*FACTORING, ": x + y,")


class Scheduler:
    """Each public method takes one step, on the stage of the tensor that the text `t` names."""

    def __init__(self, rng: Random, session: Session, wild: bool) -> None:
        self.rng, self.session, self.wild = rng, session, wild
        #: The tensors that have stages, each with the text of the reducer that it came from.
        self.tensors = {
            name: stage.reducer
            for stage in session.program.stages
            for name in ([f"{stage.names[0]}_init", f"{stage.names[0]}_update"] if stage.start else stage.names[:1])
            if session.names[name].op in session.names["s"].stage_map  # a product with 0 is folded away
        }
        self.claims = not wild and not any(stage.start for stage in session.program.stages)
        self.is_static = not session.program.sizes

    def _do(self, line: str, legal: bool = True) -> bool:
        return self.session.do(line, legal and self.claims)

    def _dares(self) -> bool:
        """Whether to take a step that is likely to have the whole schedule refused."""
        return self.rng.random() < 0.03

    def stage(self, t: str) -> Any:
        return eval(f"s[{t}]", self.session.names)

    def _reducer_is(self, t: str, kinds: Sequence[str]) -> bool:
        return any(kind in self.tensors[t] for kind in kinds)

    def _loops(self, t: str, kind: int | None = None) -> list[int]:
        """The places of a stage's loops of one kind. A wild schedule often ignores the kind."""
        anything = kind is None or (self.wild and self.rng.random() < 0.2)
        return [at for at, loop in enumerate(self.stage(t).leaf_iter_vars) if anything or loop.iter_type == kind]

    @staticmethod
    def _name(t: str, *places: int) -> str:
        return ", ".join(f"s[{t}].leaf_iter_vars[{at}]" for at in places)

    def _on_loop(self, t: str, form: str, places: Sequence[int], legal: bool = True) -> None:
        if places:
            self._do(f"s[{t}].{form.format(self._name(t, self.rng.choice(places)))}", legal)

    def _readers(self, t: str, through_inlined: bool = True) -> list[str]:
        s, stage, found = self.session.names["s"], self.stage(t), []
        for other in self.tensors:
            if any(s[read] is stage for read in self.stage(other).op.input_tensors):
                is_inlined = through_inlined and self.stage(other).attach_type == Attach.INLINE
                found += self._readers(other) if is_inlined else [other]
        return list(dict.fromkeys(found))

    def _read(self, t: str) -> str | None:
        count = len(self.stage(t).op.input_tensors)
        return f"s[{t}].op.input_tensors[{self.rng.randrange(count)}]" if count else None

    def _add(self, t: str, call: str, legal: bool = True) -> None:
        """A step that makes a stage or a list of them."""
        name = self.session.fresh("U")
        if self._do(f"{name} = s.{call}", legal):
            made = self.session.names[name]
            if isinstance(made, te.Tensor):
                self.tensors[name] = self.tensors[t]
            else:
                self.tensors.update(
                    {f"{name}[{at}]": self.tensors[t] for at, x in enumerate(made) if not x.value_index}
                )

    def _is_plain(self, t: str) -> bool:
        return not self.stage(t).relations

    def split(self, t: str) -> None:
        word = "nparts" if self.rng.random() < 0.2 else "factor"
        self._on_loop(t, f"split({{}}, {word}={self.rng.choice(FACTORS)})", self._loops(t))

    def fuse(self, t: str) -> None:
        loops = self.stage(t).leaf_iter_vars
        if len(loops) > 1:
            at = self.rng.randrange(len(loops) - 1)
            alike = loops[at].iter_type == loops[at + 1].iter_type
            if alike or self.rng.random() < 0.2:
                self._do(f"s[{t}].fuse({self._name(t, at, at + 1)})", alike)
        elif self.rng.random() < 0.2:
            self._do(f"s[{t}].fuse()")

    def reorder(self, t: str) -> None:
        loops, order = self.stage(t).leaf_iter_vars, self._loops(t)
        self.rng.shuffle(order)
        reducing = [at for at in order if loops[at].iter_type == IterVar.CommReduce]
        legal = reducing == sorted(reducing) or self._reducer_is(t, COMMUTING)
        if len(order) > 1:
            self._do(f"s[{t}].reorder({self._name(t, *order)})", legal)

    def tile(self, t: str) -> None:
        if len(places := self._loops(t, IterVar.DataPar)) > 1:
            x, y = self.rng.choices(FACTORS[:-3], k=2)
            self._do(f"s[{t}].tile({self._name(t, *self.rng.sample(places, 2))}, {x}, {y})")

    def register_tile(self, t: str) -> None:
        """The shape of a fast kernel: unrolled rows of vectors inside the reduction, with sums and panels at hand."""
        rng, stage = self.rng, self.stage(t)
        inner: list[Any] = []
        for axis in rng.sample(list(stage.op.axis), min(len(stage.op.axis), 2)):
            at = next((at for at, loop in enumerate(stage.leaf_iter_vars) if loop is axis), None)
            if at is not None and self._do(f"s[{t}].split({self._name(t, at)}, {rng.choice([2, 3, 4, 4, 8, 8])})"):
                inner.append(stage.leaf_iter_vars[at + 1])
        loops = stage.leaf_iter_vars
        order = sorted(self._loops(t), key=lambda at: (any(loops[at] is x for x in inner), loops[at].iter_type))
        if inner and self._do(f"s[{t}].reorder({self._name(t, *order)})", self._reducer_is(t, COMMUTING)):
            self._on_loop(t, "vectorize({})", self._loops(t)[-1:])
            self._on_loop(t, "unroll({})", self._loops(t)[-len(inner) : -1])
            for move in (self.accumulate, self.pack):
                if rng.random() < 0.4:
                    move(t)

    def cache_read(self, t: str) -> None:
        if read := self._read(t):
            self._add(t, f'cache_read({read}, "{self.rng.choice(["local", "global"])}", [{t}])')

    def cache_write(self, t: str) -> None:
        tensors = t if self.stage(t).op.num_outputs == 1 else f"{t}.op.outputs()"
        self._add(t, f'cache_write({tensors}, "{self.rng.choice(["local", "global"])}")', self._is_plain(t))

    def rfactor(self, t: str) -> None:
        if self.stage(t).op.reduce_axis:
            is_plain = isinstance(self.stage(t).op.body[0], tir.Reduce)
            for _ in range(self.rng.randrange(3)):
                self._on_loop(t, f"split({{}}, {self.rng.choice(FACTORS[:-2])})", self._loops(t, IterVar.CommReduce))
            if places := self._loops(t, IterVar.CommReduce):
                loop, at = self._name(t, self.rng.choice(places)), self.rng.randint(0, len(self.stage(t).op.axis))
                self._add(t, f"rfactor({t}, {loop}, {at})", is_plain and self._reducer_is(t, FACTORING))

    def change_layout(self, t: str) -> None:
        if self.wild or not self.stage(t).is_output:
            self._on_loop(t, f"split({{}}, {self.rng.choice(FACTORS[:-2])})", self._loops(t, IterVar.DataPar))
            self.reorder(t)
            self._add(t, f"change_layout({t})", legal=False)

    def rewrite(self, t: str) -> None:
        """One of the rewrites that may fit the stage's expression."""
        rng, body = self.rng, self.stage(t).op.body[0]
        term = body.source[0] if isinstance(body, tir.Reduce) and not self.wild else None
        is_product, calls = isinstance(term, tir.Mul) or self.wild, []
        if is_product:
            tile, sides = rng.choices([1, 2, 4], k=3), rng.choices([0, 1], k=2)
            calls.append(f"as_matrices({t}, {tile}, {sides}, {rng.random() < 0.5})")
        if is_product and body.dtype == "int32":
            calls += [f'tensorize_dot({t}, "{operator}")' for operator in ("i16", "u8i8", "i8")]
        if self.wild or (isinstance(term, tir.ProducerLoad) and len(body.axis) > 1):
            calls += [f"separate({t})"] * 3
        self._add(t, rng.choice([*calls, f"hoist({t})"]), legal=False)

    def inline_reduction(self, t: str) -> None:
        if self.stage(t).op.reduce_axis and (readers := self._readers(t, through_inlined=False)):
            reader = self.rng.choice(readers)
            if self._do(f"s.inline_reduction({t}, {reader})", legal=False):
                self.tensors[reader] = self.tensors[t]

    def inline(self, t: str) -> None:
        stage = self.stage(t)
        if not (stage.is_output or stage.op.reduction is not None) or self._dares():
            self._do(f"s[{t}].compute_inline()", not (stage.is_output or stage.op.reduction is not None))

    def _sites(self, t: str) -> list[tuple[str, int]]:
        """The loops around a stage's body, each as its stage and its place."""
        stage, sites = self.stage(t), [(t, at) for at in self._loops(t)]
        while stage.attach_type == Attach.AT_AXIS and len(sites) < 50:
            host = next((other for other in self.tensors if self.stage(other) is stage.attach_stage), None)
            loop, stage = stage.attach_ivar, stage.attach_stage
            depth = next((at + 1 for at, leaf in enumerate(stage.leaf_iter_vars) if leaf is loop), 0)
            sites += [(host, at) for at in range(depth)] if host else []
        return sites

    def compute_at(self, t: str) -> None:
        around = list(map(self._sites, self._readers(t)))
        sites = [site for sites in around for site in sites]
        legal = [site for site in sites if all(site in others for others in around) and not self.stage(t).is_output]
        if choices := sites if self._dares() else legal:
            host, at = site = self.rng.choice(choices)
            self._do(f"s[{t}].compute_at(s[{host}], {self._name(host, at)})", site in legal)

    def compute_root(self, t: str) -> None:
        self._do(f"s[{t}].compute_root()")

    def group(self, t: str) -> None:
        if (read := self._read(t)) and (readers := self._readers(t)) and not self.stage(t).is_output:
            name, host = self.session.fresh("group"), self.rng.choice(readers)
            if self._do(f"{name} = s.create_group({t}, {read}, True)", legal=False) and (places := self._loops(host)):
                self._do(f"{name}.compute_at(s[{host}], {self._name(host, self.rng.choice(places))})", legal=False)

    def share(self, t: str) -> None:
        """A buffer or loops, with another stage of the same shape."""

        def form(x: str) -> str:
            return f"{self.stage(x).op.output(0).shape} {self.stage(x).attach_type}"

        if others := [x for x in self.tensors if x != t and form(x) == form(t)]:
            other = self.rng.choice(others)
            if self.rng.random() < 0.4:
                self._do(f"s[{t}].share_buffer_with(s[{other}])", legal=False)
            elif rank := len(self.stage(t).op.axis):
                at, factor = self.rng.randrange(rank), self.rng.choice(FACTORS)
                for x in (t, other) if self.rng.random() < 0.6 else ():
                    self._do(f"s[{x}].split(s[{x}].op.axis[{at}], {factor})", legal=False)
                if places := self._loops(other)[:rank]:
                    self._do(f"s[{t}].compute_with(s[{other}], {self._name(other, self.rng.choice(places))})", False)

    def tensorize(self, t: str) -> None:
        """Fill a read cache by an intrinsic that copies a vector."""
        if not (read := self._read(t)) or not (source := eval(read, self.session.names)).ndim:
            return
        size, cache = getattr(source.shape[-1], "value", 1), self.session.fresh("U")
        widths = [width for width in (2, 3, 4, 8) if size % width == 0 or self._dares()]
        if widths and self._do(f'{cache} = s.cache_read({read}, "local", [{t}])'):
            width = self.rng.choice(widths)
            self._do(f'x = te.placeholder(({width},), "{source.dtype}", "x")')
            body = f'lambda ins, outs: outs[0].vstore([0], ins[0].vload([0], "{source.dtype}x{width}"))'
            copy = f'te.compute(({width},), lambda i: x[i]).op, {body}, default_buffer_params={{"offset_factor": 1}}'
            loop = f"s[{cache}].split({cache}.op.axis[-1], {width})[1]"
            self._do(f"s[{cache}].tensorize({loop}, te.decl_tensor_intrin({copy}))", legal=False)
            self.tensors[cache] = ""

    def vectorize(self, t: str) -> None:
        places = self._loops(t, IterVar.DataPar)
        if not self.is_static and places and not self._dares():
            self._on_loop(t, f"vectorize(s[{t}].split({{}}, {self.rng.choice(FACTORS)})[1])", places[-1:], legal=False)
            return
        self._on_loop(t, "vectorize({})", places if self.rng.random() < 0.25 else places[-1:], self.is_static)

    def unroll(self, t: str) -> None:
        form = "unroll({})" if self.is_static or self._dares() else f"unroll(s[{t}].split({{}}, 3)[1])"
        self._on_loop(t, form, self._loops(t)[-3:], self.is_static)

    def parallel(self, t: str) -> None:
        self._on_loop(t, "parallel({})", self._loops(t, IterVar.DataPar)[:3])

    def set_tail(self, t: str) -> None:
        self._on_loop(t, 'set_tail({}, "guard")', self._loops(t)[-2:])

    def accumulate(self, t: str) -> None:
        if (self.wild or not self.stage(t).accumulator) and (places := self._loops(t, IterVar.CommReduce)):
            across = self.rng.choice(places)
            partial = [at for at in places if at >= across and self.rng.random() < 0.3]
            legal = self.is_static and self._reducer_is(t, FACTORING)
            if self._do(f"s[{t}].accumulate({self._name(t, across)}, [{self._name(t, *partial)}])", legal):
                self._on_loop(t, "vectorize({})", partial, self.is_static)

    def pack(self, t: str) -> None:
        is_guarded = any("if_then_else" in str(body) for body in self.stage(t).op.body)
        if (read := self._read(t)) and (not is_guarded or self._dares()):
            if self.stage(read).attach_type == Attach.AT_AXIS and not self._dares():
                self._on_loop(t, f"pack({read}, {{}})", self._loops(t)[-2:], legal=False)
                return
            form = self.rng.choice(["pack({read}, {{}})"] * 4 + ["pack({read})", "pack({read}, once=True)"])
            self._on_loop(t, form.format(read=read), self._loops(t), legal=False)

    def storage(self, t: str) -> None:
        stage = self.stage(t)
        if (order := list(range(len(stage.op.axis)))) and (self.wild or not stage.is_output):
            self.rng.shuffle(order)
            axes = [f"s[{t}].op.axis[{at}]" for at in order]
            calls = [f"storage_order([{', '.join(axes)}])", f"storage_align({axes[0]}, {self.rng.choice(FACTORS)}, 1)"]
            call = self.rng.choice([*calls, *calls, "double_buffer()", "set_scope('local')"])
            self._do(f"s[{t}].{call}", self.is_static or not call.startswith("storage_order"))

    def hint(self, t: str) -> None:
        forms = [f'pragma({{}}, "auto_unroll_max_step", {self.rng.choice([4, 16, 64])})', "pipeline({}, 2)"]
        if read := self._read(t):
            forms.append(f"prefetch({read}, {{}}, {self.rng.randint(1, 3)})")
        self._on_loop(t, self.rng.choice(forms), self._loops(t), legal=False)
