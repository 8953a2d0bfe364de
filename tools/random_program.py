"""Seeded random programs for differential.py, in the common subset of OpenCL C and C.

Every result is exactly specified. Integers wrap in unsigned arithmetic; divisions, shifts, indices
and conversions are guarded; expressions have no side effects; loops are bounded; and nothing
observes the sign or payload of a NaN, or which zero a minimum picks.
"""

import random
import struct
from dataclasses import dataclass, field, replace

GROUPS = 2
GROUP_SIZE = 80  # Leaves a part-filled wave in both wave sizes.
INPUTS = 12  # The 64-bit words that a work-item reads.
OUTPUTS = INPUTS + 1  # It writes each variable, then a hash of all else that it computed.
OUTPUT_BYTES = GROUPS * GROUP_SIZE * OUTPUTS * 8


@dataclass(frozen=True)
class Type:
    name: str
    bits: int

    @property
    def is_float(self) -> bool:
        return self.name[0] == "f"

    @property
    def wrapping(self) -> str:
        """An unsigned type that C does not promote to int."""
        return f"u{max(self.bits, 32)}"


INTEGERS = [Type(f"{sign}{bits}", bits) for bits in (8, 16, 32, 64) for sign in "ui"]
FLOATS = [Type("f32", 32), Type("f64", 64)]
U32 = Type("u32", 32)
# The GPU's native types come up most.
TYPES = [*INTEGERS, *FLOATS, *FLOATS, U32, Type("i32", 32)]

PRELUDE = """\
#ifdef __OPENCL_C_VERSION__
#pragma OPENCL FP_CONTRACT OFF
#define GLOBAL global
#define OPAQUE(a) ({ unsigned long zero; __asm("s_mov_b64 %0, 0" : "=s"(zero)); (a) ^ zero; })
#else
#define GLOBAL
#define OPAQUE(a) (a)
#endif
typedef signed char i8; typedef unsigned char u8; typedef short i16; typedef unsigned short u16;
typedef int i32; typedef unsigned u32; typedef long i64; typedef unsigned long u64;
typedef float f32; typedef double f64;

// Clang 19 takes an unsigned dividend with many leading ones for a small one, and divides in f32.
#define DIVIDEND(T, SIGNED, BITS) (SIGNED || BITS < 32 ? a : (T)OPAQUE(a))
#define INTEGER(T, U, SIGNED, BITS) \\
  static int divides_##T(T a, T b) { \\
    return b != 0 && !(SIGNED && b == (T)-1 && a == (T)((U)1 << (BITS - 1))); } \\
  static T div_##T(T a, T b) { return divides_##T(a, b) ? DIVIDEND(T, SIGNED, BITS) / b : a; } \\
  static T rem_##T(T a, T b) { return divides_##T(a, b) ? DIVIDEND(T, SIGNED, BITS) % b : b; } \\
  static T min_##T(T a, T b) { return a < b ? a : b; } \\
  static T max_##T(T a, T b) { return a > b ? a : b; } \\
  static T clz_##T(T a) { return a ? __builtin_clzg((U)a) : BITS; } \\
  static T ctz_##T(T a) { return a ? __builtin_ctzg((U)a) : BITS; } \\
  static T T##_of_f32(f32 a) { return FITS(a, SIGNED, BITS) ? (T)a : (T)(a > 0); } \\
  static T T##_of_f64(f64 a) { return FITS(a, SIGNED, BITS) ? (T)a : (T)(a > 0); }
#define FITS(a, SIGNED, BITS) \\
  (a > -(SIGNED ? 0x1p##BITS##f / 2 : 1) && a < 0x1p##BITS##f / (1 + SIGNED))
#define INTEGERS(BITS) INTEGER(u##BITS, u##BITS, 0, BITS) INTEGER(i##BITS, u##BITS, 1, BITS)
INTEGERS(8) INTEGERS(16) INTEGERS(32) INTEGERS(64)

#define FLOAT(T, U) \\
  static T number_##T(T a) { return a == a ? a : (T)1.5f; } \\
  static U bits_of_##T(T a) { union { T f; U u; } v = {.f = a}; return a == a ? v.u : ~(U)0; } \\
  static T T##_of_bits(U a) { union { U u; T f; } v = {.u = a}; return number_##T(v.f); }
FLOAT(f32, u32) FLOAT(f64, u64)

// IEEE 754-2019's minimum and maximum, which pass a NaN on. Only gfx12 has instructions for them.
#ifdef __GFX12__
#define EXTREME(NAME, T, BEYOND) T NAME##_##T(T, T) __asm("llvm." #NAME "." #T);
#else
#define EXTREME(NAME, T, BEYOND) \\
  static T NAME##_##T(T a, T b) { return a != a || a BEYOND b ? a : b; }
#endif
EXTREME(minimum, f32, <) EXTREME(maximum, f32, >) EXTREME(minimum, f64, <) EXTREME(maximum, f64, >)

static u64 mix_in(u64 hash, u64 value) { return (hash ^ hash >> 29) * 0x9e3779b1u + value; }
"""


@dataclass(frozen=True)
class Variable:
    name: str
    type: Type
    length: int = 0  # Of an array.
    uniform: bool = False  # Computed from values that a whole wave shares, for the scalar unit.
    writable: bool = True


@dataclass(frozen=True)
class Function:
    name: str
    result: Type
    parameters: list[Variable]


@dataclass(frozen=True)
class Scope:
    variables: list[Variable]
    loops_left: int
    in_loop: bool = False
    returns: Type | None = None

    def uniform(self) -> "Scope":
        return replace(self, variables=[v for v in self.variables if v.uniform])


def edge_word(rng: random.Random) -> int:
    """64 bits that favour small numbers, powers of two and their neighbours."""
    power = 1 << rng.choice([7, 8, 15, 16, 23, 24, 31, 32, 52, 63, rng.randrange(64)])
    word = rng.choice(
        [
            rng.getrandbits(64),
            rng.getrandbits(64),
            rng.getrandbits(rng.randint(1, 64)),
            rng.randrange(66),
            power + rng.randint(-1, 1),
        ]
    )
    return (-word if rng.random() < 0.25 else word) % 2**64


def inputs(seed: int) -> bytes:
    rng = random.Random(f"inputs {seed}")
    pool = [edge_word(rng) for _ in range(400)]
    count = GROUPS * GROUP_SIZE * INPUTS
    return struct.pack(f"<{count}Q", *rng.choices(pool, k=count))


def indented(lines: list[str]) -> list[str]:
    return [f"  {line}" for line in lines]


def observed(value: str, type: Type) -> str:
    return f"bits_of_{type.name}({value})" if type.is_float else f"(u64){value}"


@dataclass
class Expressions:
    rng: random.Random

    def constant(self, type: Type) -> str:
        if not type.is_float:
            return f"({type.name}){edge_word(self.rng) % 2**type.bits:#x}u"
        value = self.rng.choice([0.0, 0.5, 1.0, 2.0, 4.0, self.rng.uniform(0, 100), 1e-39, 1e30])
        return f"({type.name}){self.rng.choice([value, -value]).hex()}"

    def converted(self, value: str, source: Type, type: Type) -> str:
        if source == type:
            return value
        if source.is_float != type.is_float and source.bits == type.bits and self.chance(0.2):
            bits = f"{type.name}_of_bits({value})" if type.is_float else observed(value, source)
            return f"({type.name}){bits}"
        if source.is_float and not type.is_float:
            return f"{type.name}_of_{source.name}({value})"
        return f"({type.name}){value}"

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def place(self, variable: Variable, scope: Scope) -> str:
        if not variable.length:
            return variable.name
        scalars = replace(scope, variables=[v for v in scope.variables if not v.length])
        return f"{variable.name}[{self.value(U32, scalars, 1)} % {variable.length}u]"

    def value(self, type: Type, scope: Scope, depth: int) -> str:
        """An expression of that type that binds as tightly as a cast."""
        if depth == 0 or self.chance(0.1):
            if self.chance(0.15):
                return self.constant(type)
            same = [v for v in scope.variables if v.type == type]
            variable = self.rng.choice(same if same and self.chance(0.6) else scope.variables)
            return self.converted(self.place(variable, scope), variable.type, type)
        if self.chance(0.12):
            source = self.rng.choice(TYPES)
            return self.converted(self.value(source, scope, depth - 1), source, type)
        a, b, c = (self.value(type, scope, max(depth - step, 0)) for step in (1, 1, 2))
        if self.chance(0.08):
            return f"({type.name})({self.condition(scope, depth - 1)} ? {a} : {b})"
        forms = self.float_forms if type.is_float else self.integer_forms
        return f"({type.name})({self.rng.choice(forms(type, a, b, c))})"

    def integer_forms(self, type: Type, a: str, b: str, c: str) -> list[str]:
        name, bits, wide = type.name, type.bits, f"({type.wrapping})"
        shift = self.rng.choice([f"({b} & {bits - 1})", str(self.rng.randrange(bits))])
        divisor = self.rng.choice([b, self.constant(type)])
        unsigned = f"(u{bits}){a}"
        product_24 = f"({wide}{a} & 0xffffffu) * ({wide}{b} & 0xffffffu)"
        # In 64 bits, clang 19 loses the upper half of a narrow value's complement that it adds.
        complement = f"~{'OPAQUE' * (bits == 64)}"
        return [
            *(f"{wide}{a} {operator} {wide}{b}" for operator in "++--**&|^^"),
            f"{wide}{a} * {wide}{b} + {wide}{c}",
            # In 64 bits, clang 19 and 22 would fuse this into a v_mad_u64_u32 and lose the masks.
            f"{'OPAQUE' * (bits == 64)}({product_24}) + {wide}{c}",
            f"({a} & {c}) | ({b} & {complement}({c}))",
            f"({name[0]}64)({name[0]}32){a} * ({name[0]}32){b} >> 32",
            f"{wide}{a} << {shift}",
            f"{a} >> {shift}",
            f"{a} >> {shift} & {(1 << self.rng.randint(1, bits - 1)) - 1:#x}",
            f"-{wide}{a}",
            f"{complement}({a})",
            f"{self.rng.choice(['div', 'rem'])}_{name}({a}, {divisor})",
            f"{self.rng.choice(['min', 'max'])}_{name}({a}, {b})",
            f"min_{name}(max_{name}({a}, {b}), {c})",
            f"{self.rng.choice(['clz', 'ctz'])}_{name}({a})",
            f"__builtin_popcountg({unsigned})",
            f"__builtin_bitreverse{bits}({unsigned})",
            f"__builtin_rotateleft{bits}({unsigned}, {shift})",
            f"__builtin_bswap{max(bits, 16)}({unsigned})",
            f"__builtin_elementwise_{self.rng.choice(['add', 'sub'])}_sat({a}, {b})",
        ]

    def float_forms(self, type: Type, a: str, b: str, c: str) -> list[str]:
        suffix = "f" if type.bits == 32 else ""
        rounding = self.rng.choice(["floor", "ceil", "trunc", "rint"])
        return [
            *(f"{a} {operator} {b}" for operator in "+++--***/"),
            f"-{a}",
            f"__builtin_fabs{suffix}({a})",
            f"__builtin_fma{suffix}({a}, {b}, {c})",
            f"__builtin_sqrt{suffix}(__builtin_fabs{suffix}({a}))",
            f"__builtin_{rounding}{suffix}({a})",
            f"__builtin_copysign{suffix}({a}, number_{type.name}({b}))",
            f"__builtin_ldexp{suffix}({a}, i8_of_{type.name}({b}))",
            # Adding zero hides which of -0 and +0 was picked.
            f"__builtin_{self.rng.choice(['fmin', 'fmax'])}{suffix}({a}, {b}) + 0",
            f"{self.rng.choice(['minimum', 'maximum'])}_{type.name}({a}, {b}) + 0",
        ]

    def condition(self, scope: Scope, depth: int) -> str:
        if depth > 0 and self.chance(0.25):
            left, right = (self.condition(scope, depth - 1) for _ in range(2))
            return f"{self.rng.choice(['', '!'])}({left} {self.rng.choice(['&&', '||'])} {right})"
        if self.chance(0.25):
            return f"(({self.value(U32, scope, depth)} >> {self.rng.randrange(8)} & 1) != 0)"
        type = self.rng.choice(TYPES)
        operator = self.rng.choice(["<", "<=", ">", ">=", "<", ">", "==", "!="])
        return f"({self.value(type, scope, depth)} {operator} {self.value(type, scope, 0)})"


@dataclass
class Statements(Expressions):
    functions: list[Function] = field(default_factory=list)
    names: int = 0

    def fresh(self, prefix: str) -> str:
        self.names += 1
        return f"{prefix}{self.names}"

    def block(self, scope: Scope, depth: int, count: int) -> list[str]:
        return [line for _ in range(count) for line in self.statement(scope, depth)]

    def nested(self, scope: Scope, depth: int) -> list[str]:
        return indented(self.block(scope, depth - 1, self.rng.randint(1, 3)))

    def statement(self, scope: Scope, depth: int) -> list[str]:
        kinds = [self.assignment] * 5 + [self.trace]
        kinds += [self.call] if self.functions else []
        kinds += [self.leave] if scope.in_loop or scope.returns else []
        if depth > 0:
            kinds += [self.branch, self.branch, self.switch]
            kinds += [self.loop] * 2 if scope.loops_left else []
        return self.rng.choice(kinds)(scope, depth)

    def deciding(self, scope: Scope) -> Scope:
        """What control flow depends on: sometimes only what a wave shares."""
        shared = scope.uniform()
        return shared if shared.variables and self.chance(0.3) else scope

    def assignment(self, scope: Scope, depth: int) -> list[str]:
        target = self.rng.choice([v for v in scope.variables if v.writable])
        value = self.value(target.type, scope.uniform() if target.uniform else scope, 2)
        place = self.place(target, scope)
        # Most assignments keep the old value in play, so that an earlier error is not lost.
        if self.chance(0.6):
            wide = "" if target.type.is_float else f"({target.type.wrapping})"
            value = f"({target.type.name})({wide}{place} + {wide}{value})"
        return [f"{place} = {value};"]

    def trace(self, scope: Scope, depth: int) -> list[str]:
        type = self.rng.choice(TYPES)
        return [f"*hash = mix_in(*hash, {observed(self.value(type, scope, 3), type)});"]

    def call(self, scope: Scope, depth: int) -> list[str]:
        function = self.rng.choice(self.functions)
        target = self.rng.choice(
            [v for v in scope.variables if v.writable and not v.length and not v.uniform]
        )
        arguments = [
            p.name if p.length else self.value(p.type, scope, 1) for p in function.parameters
        ]
        call = f"{function.name}(hash, {', '.join(arguments)})"
        return [f"{target.name} = {self.converted(call, function.result, target.type)};"]

    def leave(self, scope: Scope, depth: int) -> list[str]:
        ways = ["break", "continue"] if scope.in_loop else []
        ways += [f"return {self.value(scope.returns, scope, 1)}"] if scope.returns else []
        return [f"if ({self.condition(scope, 1)}) {self.rng.choice(ways)};"]

    def branch(self, scope: Scope, depth: int) -> list[str]:
        lines = [f"if ({self.condition(self.deciding(scope), 1)}) {{", *self.nested(scope, depth)]
        if self.chance(0.5):
            lines += ["} else {", *self.nested(scope, depth)]
        return [*lines, "}"]

    def switch(self, scope: Scope, depth: int) -> list[str]:
        lines = [f"switch ({self.value(U32, self.deciding(scope), 1)} % 5u) {{"]
        for label in [*(f"case {n}" for n in self.rng.sample(range(5), 2)), "default"]:
            lines += [f"{label}:", *indented(self.statement(scope, 0))]
            lines += ["  break;"] if self.chance(0.7) else []
        return [*lines, "}"]

    def loop(self, scope: Scope, depth: int) -> list[str]:
        name, trips = self.fresh("n"), f"{self.value(U32, self.deciding(scope), 1)} % 7u"
        variables = [*scope.variables, Variable(name, U32, writable=False)]
        inside = replace(scope, variables=variables, loops_left=scope.loops_left - 1, in_loop=True)
        body = self.nested(inside, depth)
        if self.chance(0.5):
            return [f"for (u32 {name} = {trips}; {name} > 0; {name}--) {{", *body, "}"]
        ending = f"}} while (++{name} < 5 && {self.condition(inside, 1)});"
        return [f"u32 {name} = 0;", "do {", *body, ending]

    def function(self, name: str, array: Variable) -> list[str]:
        """Defines a function that takes scalars and a pointer to its caller's private array."""
        result = self.rng.choice(TYPES)
        scalars = [Variable(f"p{n}", self.rng.choice(TYPES)) for n in range(self.rng.randint(1, 4))]
        scope = Scope([*scalars, array], loops_left=1, returns=result)
        body = [*self.block(scope, 1, 3), f"return {self.value(result, scope, 2)};"]
        self.functions.append(Function(name, result, scope.variables))
        declared = ", ".join(
            f"{p.type.name} {'*' * bool(p.length)}{p.name}" for p in scope.variables
        )
        attribute = "__attribute__((noinline)) " if self.chance(0.7) else ""
        return [
            f"static {attribute}{result.name} {name}(u64 *hash, {declared}) {{",
            *indented(body),
            "}",
        ]

    def initial_value(self, variable: Variable, index: int) -> str:
        item = f"group * {GROUP_SIZE}" if variable.uniform else "item"
        word, name = f"in[{item} * {INPUTS} + {index}]", variable.type.name
        if not variable.type.is_float:
            return f"({name}){word}"
        return f"{name}_of_bits({word})" if self.chance(0.3) else f"({name})(i16){word} / 64"


def source(seed: int) -> str:
    """Defines `item_SEED`, one work-item's work, and for the GPU the kernel `program_SEED`."""
    make = Statements(random.Random(f"program {seed}"))
    rng = make.rng
    scalars = [Variable(f"v{n}", rng.choice(TYPES), uniform=n < 3) for n in range(INPUTS)]
    # The compiler keeps short arrays in registers and long ones in scratch memory.
    arrays = [Variable(f"a{n}", rng.choice(TYPES), rng.choice([3, 4, 8, 19, 70])) for n in range(2)]
    lines = []
    for n in range(rng.randint(0, 2)):
        lines += make.function(f"function_{seed}_{n}", arrays[0])

    body = [f"u32 item = group * {GROUP_SIZE} + lane;", "u64 state = 0, *hash = &state;"]
    body += [f"{v.type.name} {v.name} = {make.initial_value(v, n)};" for n, v in enumerate(scalars)]
    for array in arrays:
        name, first = array.type.name, make.value(U32, Scope(scalars, 0), 0)
        body.append(f"{name} {array.name}[{array.length}];")
        each = f"for (u32 k = 0; k < {array.length}; k++)"
        body.append(f"{each} {array.name}[k] = ({name})({first} * (2 * k + 1) + k);")
    body += make.block(Scope([*scalars, *arrays], loops_left=2), 2, rng.randint(6, 10))
    for array in arrays:
        element = observed(f"{array.name}[k]", array.type)
        body.append(f"for (u32 k = 0; k < {array.length}; k++) state = mix_in(state, {element});")
    results = [*(observed(v.name, v.type) for v in scalars), "state"]
    body += [f"out[item * {OUTPUTS} + {n}] = {result};" for n, result in enumerate(results)]

    buffers = "GLOBAL const u64 *restrict in, GLOBAL u64 *restrict out"
    ids = "__builtin_amdgcn_workgroup_id_x(), __builtin_amdgcn_workitem_id_x()"
    lines += [f"static void item_{seed}({buffers}, u32 group, u32 lane) {{", *indented(body), "}"]
    lines += [
        "#ifdef __OPENCL_C_VERSION__",
        f"kernel void program_{seed}({buffers}) {{",
        f"  item_{seed}(in, out, {ids});",
        "}",
        "#endif\n",
    ]
    return "\n".join(lines)


def host_main(seeds: list[int]) -> str:
    """Runs each program in turn, from standard input to standard output."""
    items = GROUPS * GROUP_SIZE
    return f"""\
#ifndef __OPENCL_C_VERSION__
#include <stdio.h>
int main(void) {{
  void (*programs[])(const u64 *, u64 *, u32, u32) = {{{", ".join(f"item_{s}" for s in seeds)}}};
  static u64 in[{items * INPUTS}], out[{items * OUTPUTS}];
  for (int n = 0; n < {len(seeds)}; n++) {{
    if (fread(in, sizeof in, 1, stdin) != 1) return 1;
    for (u32 i = 0; i < {items}; i++) programs[n](in, out, i / {GROUP_SIZE}, i % {GROUP_SIZE});
    if (fwrite(out, sizeof out, 1, stdout) != 1) return 1;
  }}
}}
#endif
"""
