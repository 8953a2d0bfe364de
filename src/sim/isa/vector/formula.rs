//! Turns a function of one lane into a function of 32.

use crate::sim::bits::join;
use crate::sim::isa::float::{Lane, Mode};
use crate::sim::isa::host;
use crate::sim::isa::operand::Type;
use crate::sim::isa::wave::{Row, has_lane, lanes_where};

/// What a lane knows beside its operands.
#[derive(Clone, Copy)]
pub struct Context {
    pub mode: Mode,
    /// The lane's number in its wave.
    pub lane: u32,
    /// The lane's bit of the mask operand.
    pub flag: bool,
    /// An integer result saturates instead of wrapping.
    pub saturate: bool,
    /// A float result needs `float::exact`, since the mode rounds otherwise than the host.
    pub exact: bool,
    /// Which of the first two operands of an `iu` dot product are signed.
    pub signed: [bool; 2],
}

pub struct Inputs<'a> {
    /// The low and the high dword of each operand.
    pub rows: [&'a [Row; 2]; 3],
    pub flags: u32,
    /// That of the first lane.
    pub context: Context,
}

#[derive(Default)]
pub struct Outputs {
    pub rows: [Row; 2],
    pub flags: u32,
}

/// What a lane produces: a value, a bit of a mask, or both.
pub trait Outcome {
    const VALUE: Type;
    const FLAG: bool;
    fn split(self) -> (u64, bool);
}

impl<T: Lane> Outcome for T {
    const VALUE: Type = T::TYPE;
    const FLAG: bool = false;

    #[inline(always)]
    fn split(self) -> (u64, bool) {
        (self.raw(), false)
    }
}

impl<T: Lane> Outcome for (T, bool) {
    const VALUE: Type = T::TYPE;
    const FLAG: bool = true;

    #[inline(always)]
    fn split(self) -> (u64, bool) {
        (self.0.raw(), self.1)
    }
}

/// How an instruction's fields map to its formula's operands, where they do not simply line up.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Plain,
    /// The third operand is the destination.
    Accumulate,
    /// The second operand is a literal.
    LiteralFactor,
    /// The third operand is a literal.
    LiteralAddend,
    /// The flags come from VCC, or in VOP3 from the third source field.
    ReadsMask,
    /// The flags always come from VCC.
    ReadsVcc,
    /// The flags go to EXEC.
    WritesExec,
    /// Each operand is an f32 or either f16 of a register; the result may be the high f16.
    Mixed {
        high: bool,
    },
    /// The NEG bits say which operands are signed.
    SignsInNeg,
    /// The operand is one byte: OPSEL picks a half of the register, and then sets the flags if it
    /// is the high byte of that half.
    ReadsByte,
    /// The result is one byte, picked in the same way. The third operand is the half that holds it.
    WritesByte,
    /// A step of interpolation, with parameters from other lanes of the quad (§12.3). The first
    /// step takes its first operand from lane 1 and its third from lane 0; the second, its first
    /// from lane 2. With `halves`, those parameters are f16.
    Interpolate {
        first_step: bool,
        halves: bool,
    },
}

/// Where the denormal mode applies.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Flushing {
    InputsAndResult,
    Inputs,
    Never,
}

type Loop = Box<dyn Fn(&Inputs, &mut Outputs) + Send + Sync>;

pub struct Formula {
    /// Compiled for the host's vector unit, and for a context that is neither `saturate` nor
    /// `exact`, so that the loop has no branch.
    fast: Loop,
    general: Loop,
    pub sources: [Type; 3],
    pub result: Type,
    pub writes_flags: bool,
    pub form: Form,
    pub flushing: Flushing,
    /// Whether garbage in any operand is sure to make the result garbage.
    pub spreads_garbage: bool,
}

impl Formula {
    pub fn new<A: Lane, B: Lane, C: Lane, D: Outcome>(
        function: impl Fn(A, B, C, Context) -> D + Copy + Send + Sync + 'static,
    ) -> Self {
        let fast = move |inputs: &Inputs, outputs: &mut Outputs| {
            // SAFETY: this closure is only kept where `has_simd` is true.
            unsafe {
                host::with_simd(
                    outputs,
                    #[inline(always)]
                    move |outputs| {
                        let context = Context { saturate: false, exact: false, ..inputs.context };
                        all_lanes(function, inputs, context, outputs)
                    },
                )
            }
        };
        let general = move |inputs: &Inputs, outputs: &mut Outputs| {
            all_lanes(function, inputs, inputs.context, outputs);
        };
        Self {
            fast: if host::has_simd() { Box::new(fast) } else { Box::new(general) },
            general: Box::new(general),
            sources: [A::TYPE, B::TYPE, C::TYPE],
            result: D::VALUE,
            writes_flags: D::FLAG,
            form: Form::Plain,
            flushing: Flushing::InputsAndResult,
            spreads_garbage: false,
        }
    }

    pub fn with_form(self, form: Form) -> Self {
        Self { form, ..self }
    }

    pub fn with_flushing(self, flushing: Flushing) -> Self {
        Self { flushing, ..self }
    }

    #[inline(always)]
    pub fn run(&self, inputs: &Inputs, outputs: &mut Outputs) {
        let Context { saturate, exact, .. } = inputs.context;
        if saturate || exact {
            (self.general)(inputs, outputs)
        } else {
            (self.fast)(inputs, outputs)
        }
    }
}

#[inline(always)]
fn all_lanes<A: Lane, B: Lane, C: Lane, D: Outcome>(
    function: impl Fn(A, B, C, Context) -> D,
    inputs: &Inputs,
    first: Context,
    outputs: &mut Outputs,
) {
    #[inline(always)]
    fn read<T: Lane>([low, high]: &[Row; 2], lane: usize) -> T {
        T::from_raw(join(low[lane], high[lane]))
    }
    let [a, b, c] = inputs.rows;
    outputs.flags = lanes_where(
        #[inline(always)]
        |lane| {
            let flag = has_lane(inputs.flags, lane);
            let context = Context { lane: first.lane + lane as u32, flag, ..first };
            let (value, flag) =
                function(read(a, lane), read(b, lane), read(c, lane), context).split();
            if D::VALUE != Type::None {
                outputs.rows[0][lane] = value as u32;
            }
            if D::VALUE.is_wide() {
                outputs.rows[1][lane] = (value >> 32) as u32;
            }
            flag
        },
    );
}

/// Writes a formula as a closure of one to three operands and, after a `;`, the lane's context.
macro_rules! formula {
    (|$($operand:ident: $of:ty),+ $(; $context:ident)?| $body:expr) => {
        formula!(@pad ($($operand: $of,)+) ($($context)? _unused) $body)
    };
    (@pad ($a:ident: $A:ty, $b:ident: $B:ty, $c:ident: $C:ty,) ($context:ident $($_:ident)?)
        $body:expr) => {
        Formula::new(
            #[inline(always)]
            move |$a: $A, $b: $B, $c: $C, $context| $body,
        )
    };
    (@pad ($($operands:tt)*) $context:tt $body:expr) => {
        formula!(@pad ($($operands)* _absent: (),) $context $body)
    };
}
pub(super) use formula;
