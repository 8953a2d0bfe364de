//! What a pickled value would have been in Python, as far as naming tensors needs.

use super::arrays::is_array;
use super::storage::StorageId;
use crate::checkpoint::pickle::{Kind, Object, Pickle, Value};

/// A subclass of a parameter of a tensor is three deep. This bounds a cycle of wrappers.
const MOST_WRAPPERS: usize = 8;

pub(super) enum Meaning<'p> {
    /// The arguments of one of `torch._utils._rebuild_tensor*`.
    Tensor {
        arguments: &'p [Value],
        has_dtype: bool,
    },
    /// A NumPy array.
    Array(&'p Object),
    /// A tensor that is not a plain array, and why not.
    Exotic(&'static str),
    Dict(&'p [[Value; 2]]),
    /// A dictionary that is made from a list of pairs, as Python 2's `OrderedDict` is.
    Pairs(&'p [Value]),
    List(&'p [Value]),
    Module(Module<'p>),
    Other,
}

/// The parts of a `torch.nn.Module` that its state dictionary has.
pub(super) struct Module<'p> {
    /// Its parameters, buffers and submodules.
    pub members: [&'p [[Value; 2]]; 3],
    /// The names of the buffers that are left out.
    pub transient: &'p [Value],
}

/// Whether it is one of the two things that have elements of their own: a storage or a NumPy array.
pub(super) fn holds_data(pickle: &Pickle<'_>, value: Value) -> bool {
    match value {
        Value::Persistent(id) => StorageId::fields(pickle, pickle.persistent_ids[id]).is_some(),
        _ => pickle.object(value).is_some_and(|object| is_array(pickle, object)),
    }
}

pub(super) fn meaning<'p>(pickle: &'p Pickle<'_>, value: Value) -> Meaning<'p> {
    if let Some(elements) = pickle.tuple(value) {
        return Meaning::List(elements);
    }
    match pickle.object(value) {
        Some(object) if is_array(pickle, object) => Meaning::Array(object),
        Some(Object { kind: Kind::Dict, .. }) => Meaning::Dict(pickle.pairs(value)),
        Some(Object { kind: Kind::List, items, .. }) => Meaning::List(items),
        Some(object @ Object { kind: Kind::Call | Kind::Instance, .. }) => {
            known_call(pickle, object).unwrap_or_else(|| instance(pickle, object))
        }
        _ => Meaning::Other,
    }
}

fn known_call<'p>(pickle: &'p Pickle<'_>, object: &Object) -> Option<Meaning<'p>> {
    let (mut maker, mut arguments) = (object.maker, object.arguments);
    for _ in 0..MOST_WRAPPERS {
        let (module, name) = pickle.global(maker)?;
        let given = pickle.tuple(arguments)?;
        let first = *given.first()?;
        match (module, name) {
            (
                b"torch._tensor" | b"torch.tensor",
                b"_rebuild_from_type" | b"_rebuild_from_type_v2",
            ) => {
                (maker, arguments) = (first, *given.get(2)?);
            }
            (b"torch.nn.parameter", b"Parameter")
            | (
                b"torch._utils",
                b"_rebuild_parameter"
                | b"_rebuild_parameter_with_state"
                | b"_rebuild_device_tensor_from_cpu_tensor",
            ) => {
                let inner = pickle.object(first)?;
                (maker, arguments) = (inner.maker, inner.arguments);
            }
            (b"torch._utils", _) => return rebuilt(name, given),
            (b"collections", b"OrderedDict" | b"Counter") => {
                let pairs = pickle.sequence(first).map(Meaning::Pairs);
                return Some(pairs.unwrap_or(Meaning::Dict(pickle.pairs(first))));
            }
            (b"torch.return_types", _) => return pickle.tuple(first).map(Meaning::List),
            _ => return None,
        }
    }
    None
}

fn rebuilt<'p>(function: &[u8], arguments: &'p [Value]) -> Option<Meaning<'p>> {
    Some(match function.strip_prefix(b"_rebuild_")? {
        b"tensor" | b"tensor_v2" => Meaning::Tensor { arguments, has_dtype: false },
        b"tensor_v3" => Meaning::Tensor { arguments, has_dtype: true },
        b"qtensor" => Meaning::Exotic("it is quantized; save its int_repr() and its scales"),
        b"sparse_tensor" | b"sparse_csr_tensor" => {
            Meaning::Exotic("it is sparse; save its to_dense()")
        }
        b"nested_tensor" => Meaning::Exotic("it is a nested tensor; save its unbind()"),
        b"meta_tensor_no_storage" => {
            Meaning::Exotic("it is a meta tensor, which has no data; save it with its weights")
        }
        b"wrapper_subclass" => Meaning::Exotic(
            "it is a wrapper, which only its own class can read; save its full_tensor() or dequantize()",
        ),
        _ => Meaning::Exotic("it is a kind of tensor that is not read; save its cpu()"),
    })
}

/// An object of a class that is not known, told by its form.
fn instance<'p>(pickle: &'p Pickle<'_>, object: &Object) -> Meaning<'p> {
    let attributes = pickle.pairs(object.state);
    if pickle.global(object.maker).is_some_and(|(module, _)| module.starts_with(b"__torch__")) {
        // TorchScript keeps a module's members among its other attributes.
        return Meaning::Module(Module { members: [attributes, &[], &[]], transient: &[] });
    }
    // `Module.__init__` sets its own attributes first.
    const MOST_SEARCHED: usize = 64;
    let attribute = |name: &[u8]| {
        let mut searched = attributes.iter().take(MOST_SEARCHED);
        searched.find(|[key, _]| pickle.text(*key) == Some(name)).map(|&[_, value]| value)
    };
    if let [Some(parameters), Some(buffers), Some(modules)] =
        [&b"_parameters"[..], b"_buffers", b"_modules"].map(attribute)
    {
        let transient = attribute(b"_non_persistent_buffers_set").and_then(|set| {
            // Before protocol 4, a set is a call with a list.
            let listed = || pickle.tuple(pickle.object(set)?.arguments)?.first().copied();
            pickle.sequence(listed().unwrap_or(set))
        });
        let members = [parameters, buffers, modules].map(|members| pickle.pairs(members));
        return Meaning::Module(Module { members, transient: transient.unwrap_or_default() });
    }
    match (object.kind, object.state, pickle.tuple(object.arguments)) {
        // A named tuple.
        (Kind::Instance, Value::None, Some(fields)) => Meaning::List(fields),
        _ => Meaning::Other,
    }
}
