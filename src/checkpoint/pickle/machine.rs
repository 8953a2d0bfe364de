//! Pickle's stack machine.

use super::opcodes::*;
use super::{Kind, Object, Pickle, Span, Value};
use crate::checkpoint::error::{Cause, Result, damaged};
use crate::checkpoint::{limits, memory};

const HIGHEST_PROTOCOL: u64 = 5;

struct Machine<'a> {
    pickle: Pickle<'a>,
    at: usize,
    stack: Vec<Value>,
    /// Heights of the stack.
    marks: Vec<usize>,
    memo: Vec<Value>,
    /// The bytes that values may still take. Each is paid for when it is pushed, and then only
    /// moves.
    memory_left: usize,
}

pub(super) fn run(bytes: &[u8]) -> Result<Pickle<'_>> {
    limits::PICKLE.check(bytes.len())?;
    let mut machine = Machine {
        pickle: Pickle {
            bytes,
            root: Value::None,
            objects: Vec::new(),
            persistent_ids: Vec::new(),
            elements: Vec::new(),
            globals: Vec::new(),
        },
        at: 0,
        stack: Vec::new(),
        marks: Vec::new(),
        memo: Vec::new(),
        memory_left: limits::PICKLE_MEMORY.most as usize,
    };
    loop {
        match machine.number::<1>()? as u8 {
            STOP => break,
            opcode => machine.step(opcode)?,
        }
    }
    let root = machine.pop()?;
    Ok(Pickle { bytes: &bytes[..machine.at], root, ..machine.pickle })
}

impl<'a> Machine<'a> {
    #[inline]
    fn step(&mut self, opcode: u8) -> Result<()> {
        let value = match opcode {
            NONE => Value::None,
            NEWTRUE | NEWFALSE => Value::Bool(opcode == NEWTRUE),
            BININT1 => Value::Int(self.number::<1>()? as i64),
            BININT2 => Value::Int(self.number::<2>()? as i64),
            BININT => Value::Int((self.number::<4>()? as i32).into()),
            LONG1 => self.counted::<1>().map(|span| self.integer(span))?,
            LONG4 => self.counted::<4>().map(|span| self.integer(span))?,
            // Python 2 writes large integers as text, whatever the protocol.
            INT | LONG => decimal(self.line()?),
            BINFLOAT => Value::Float(f64::from_bits(self.number::<8>()?.swap_bytes())),
            SHORT_BINUNICODE | SHORT_BINSTRING => Value::Text(self.counted::<1>()?),
            BINUNICODE | BINSTRING => Value::Text(self.counted::<4>()?),
            BINUNICODE8 => Value::Text(self.counted::<8>()?),
            SHORT_BINBYTES => Value::Bytes(self.counted::<1>()?),
            BINBYTES => Value::Bytes(self.counted::<4>()?),
            BINBYTES8 | BYTEARRAY8 => Value::Bytes(self.counted::<8>()?),
            EXT1 | EXT2 | EXT4 => self.take(1 << (opcode - EXT1)).map(|_| Value::Opaque)?,
            NEXT_BUFFER => Value::Opaque,
            DUP => self.top()?,
            BINGET => self.number::<1>().and_then(|key| self.recall(key))?,
            LONG_BINGET => self.number::<4>().and_then(|key| self.recall(key))?,

            EMPTY_TUPLE => self.tuple(self.stack.len())?,
            TUPLE1 | TUPLE2 | TUPLE3 => {
                self.below(usize::from(opcode - TUPLE1) + 1).and_then(|at| self.tuple(at))?
            }
            TUPLE => self.pop_mark().and_then(|mark| self.tuple(mark))?,
            EMPTY_LIST => self.container(Kind::List, self.stack.len())?,
            EMPTY_DICT => self.container(Kind::Dict, self.stack.len())?,
            EMPTY_SET => self.container(Kind::Set, self.stack.len())?,
            LIST => self.pop_mark().and_then(|mark| self.container(Kind::List, mark))?,
            DICT => self.pop_mark().and_then(|mark| self.container(Kind::Dict, mark))?,
            FROZENSET => self.pop_mark().and_then(|mark| self.container(Kind::Set, mark))?,

            GLOBAL => {
                let (module, name) = (self.line()?, self.line()?);
                self.global(module, name)?
            }
            STACK_GLOBAL => {
                let (name, module) = (self.pop()?, self.pop()?);
                let names = self.pickle.text(module).zip(self.pickle.text(name));
                let (module, name) = names.ok_or_else(|| self.fault("a class has no name"))?;
                self.global(module, name)?
            }
            REDUCE => self.call(Kind::Call)?,
            NEWOBJ => self.call(Kind::Instance)?,
            NEWOBJ_EX => {
                // The keywords stay among the arguments, since they may hold tensors.
                let arguments = self.below(2).and_then(|at| self.tuple(at))?;
                let maker = self.pop()?;
                self.object(Kind::Call, maker, arguments)?
            }
            OBJ => {
                let mark = self.pop_mark()?;
                let arguments = self.tuple(mark)?;
                self.object(Kind::Call, Value::Opaque, arguments)?
            }
            BINPERSID => {
                let id = self.pop()?;
                memory::push(&mut self.pickle.persistent_ids, id)?;
                Value::Persistent(self.pickle.persistent_ids.len() - 1)
            }
            _ => return self.act(opcode),
        };
        self.spend(size_of::<Value>())?;
        memory::push(&mut self.stack, value)
    }

    /// The opcodes that push no value.
    #[inline]
    fn act(&mut self, opcode: u8) -> Result<()> {
        match opcode {
            PROTO => match self.number::<1>()? {
                0..=HIGHEST_PROTOCOL => Ok(()),
                other => Err(Cause::Unsupported(format!("pickle protocol {other} is not read"))),
            },
            FRAME => self.number::<8>().map(drop),
            READONLY_BUFFER => Ok(()),
            MARK => self
                .spend(size_of::<usize>())
                .and_then(|()| memory::push(&mut self.marks, self.stack.len())),
            POP if self.marks.last() == Some(&self.stack.len()) => self.pop_mark().map(drop),
            POP => self.pop().map(drop),
            POP_MARK => self.pop_mark().map(|mark| self.stack.truncate(mark)),
            BINPUT => self.number::<1>().and_then(|key| self.remember(key as usize)),
            LONG_BINPUT => self.number::<4>().and_then(|key| self.remember(key as usize)),
            MEMOIZE => self.remember(self.memo.len()),
            APPEND => self.below(1).and_then(|from| self.extend(Kind::List, from)),
            SETITEM => self.below(2).and_then(|from| self.extend(Kind::Dict, from)),
            APPENDS => self.pop_mark().and_then(|from| self.extend(Kind::List, from)),
            SETITEMS => self.pop_mark().and_then(|from| self.extend(Kind::Dict, from)),
            ADDITEMS => self.pop_mark().and_then(|from| self.extend(Kind::Set, from)),
            BUILD => {
                let state = self.pop()?;
                if let Value::Object(index) = self.top()? {
                    self.pickle.objects[index].state = state;
                }
                Ok(())
            }
            _ => Err(self.fault(&format!("{opcode:#04x} is no opcode of protocols 2 to 5"))),
        }
    }

    #[cold]
    fn fault(&self, what: &str) -> Cause {
        damaged!("at byte {} of its pickle, {what}", self.at)
    }

    fn spend(&mut self, bytes: usize) -> Result<()> {
        let left = self.memory_left.checked_sub(bytes);
        self.memory_left = left.ok_or_else(|| limits::PICKLE_MEMORY.exceeded())?;
        Ok(())
    }

    fn take(&mut self, count: usize) -> Result<&'a [u8]> {
        let taken = self.pickle.bytes[self.at..].get(..count).ok_or_else(ends_early)?;
        self.at += count;
        Ok(taken)
    }

    fn number<const BYTES: usize>(&mut self) -> Result<u64> {
        let mut word = [0; 8];
        word[..BYTES].copy_from_slice(self.take(BYTES)?);
        Ok(u64::from_le_bytes(word))
    }

    /// A length of `BYTES` bytes, and that many more.
    fn counted<const BYTES: usize>(&mut self) -> Result<Span> {
        let count = self.number::<BYTES>()? as usize;
        self.take(count)?;
        Ok(Span::new(self.at - count..self.at))
    }

    fn line(&mut self) -> Result<&'a [u8]> {
        let rest = &self.pickle.bytes[self.at..];
        let length = rest.iter().position(|&byte| byte == b'\n').ok_or_else(ends_early)?;
        self.at += length + 1;
        Ok(&rest[..length])
    }

    fn integer(&self, span: Span) -> Value {
        let digits = &self.pickle.bytes[span.range()];
        let mut word = [if digits.last() >= Some(&0x80) { 0xff } else { 0 }; 8];
        let Some(low) = word.get_mut(..digits.len()) else { return Value::Opaque };
        low.copy_from_slice(digits);
        Value::Int(i64::from_le_bytes(word))
    }

    /// Where the top `count` values start. None may lie under a mark.
    fn below(&self, count: usize) -> Result<usize> {
        let floor = self.marks.last().copied().unwrap_or(0);
        let start = self.stack.len().checked_sub(count).filter(|&start| start >= floor);
        start.ok_or_else(|| self.fault("the stack is empty"))
    }

    fn top(&self) -> Result<Value> {
        Ok(self.stack[self.below(1)?])
    }

    fn pop(&mut self) -> Result<Value> {
        self.top().inspect(|_| self.stack.truncate(self.stack.len() - 1))
    }

    fn pop_mark(&mut self) -> Result<usize> {
        self.marks.pop().ok_or_else(|| self.fault("a mark is missing"))
    }

    fn remember(&mut self, key: usize) -> Result<()> {
        // Picklers count their keys up from 0 or 1.
        if key > self.at {
            return Err(self.fault("a memo key is out of range"));
        }
        if key >= self.memo.len() {
            let more = key + 1 - self.memo.len();
            self.spend(more * size_of::<Value>())?;
            memory::reserve(&mut self.memo, more)?;
            self.memo.resize(key + 1, Value::Opaque);
        }
        self.memo[key] = self.top()?;
        Ok(())
    }

    fn recall(&self, key: u64) -> Result<Value> {
        self.memo.get(key as usize).copied().ok_or_else(|| self.fault("a memo key is unknown"))
    }

    fn tuple(&mut self, from: usize) -> Result<Value> {
        let elements = &mut self.pickle.elements;
        let start = elements.len();
        memory::reserve(elements, self.stack.len() - from)?;
        elements.extend_from_slice(&self.stack[from..]);
        self.stack.truncate(from);
        Ok(Value::Tuple(Span::new(start..elements.len())))
    }

    fn global(&mut self, module: &'a [u8], name: &'a [u8]) -> Result<Value> {
        self.spend(size_of_val(&(module, name)))?;
        memory::push(&mut self.pickle.globals, (module, name))?;
        Ok(Value::Global(self.pickle.globals.len() - 1))
    }

    fn object(&mut self, kind: Kind, maker: Value, arguments: Value) -> Result<Value> {
        self.spend(size_of::<Object>())?;
        let objects = &mut self.pickle.objects;
        memory::push(
            objects,
            Object { maker, arguments, state: Value::None, kind, items: Vec::new() },
        )?;
        Ok(Value::Object(objects.len() - 1))
    }

    fn call(&mut self, kind: Kind) -> Result<Value> {
        let (arguments, maker) = (self.pop()?, self.pop()?);
        self.object(kind, maker, arguments)
    }

    fn container(&mut self, kind: Kind, from: usize) -> Result<Value> {
        let container = self.object(kind, Value::None, Value::None)?;
        self.fill(container, kind, from).map(|()| container)
    }

    /// Moves the values from `from` on into the one below them.
    fn extend(&mut self, kind: Kind, from: usize) -> Result<()> {
        self.fill(self.stack[self.below(self.stack.len() - from + 1)?], kind, from)
    }

    /// An object of any class that is given items counts as a container of their kind.
    fn fill(&mut self, target: Value, kind: Kind, from: usize) -> Result<()> {
        let items = &self.stack[from..];
        if kind == Kind::Dict && items.len() % 2 == 1 {
            return Err(self.fault("a key has no value"));
        }
        if let Value::Object(index) = target {
            let object = &mut self.pickle.objects[index];
            if matches!(object.kind, Kind::Call | Kind::Instance) || object.kind == kind {
                object.kind = kind;
                memory::reserve(&mut object.items, items.len())?;
                object.items.extend_from_slice(items);
            }
        }
        self.stack.truncate(from);
        Ok(())
    }
}

#[cold]
fn ends_early() -> Cause {
    Cause::Truncated("its pickle ends early; download or copy it again".into())
}

fn decimal(line: &[u8]) -> Value {
    match line {
        b"00" | b"01" => Value::Bool(line == b"01"),
        _ => {
            let digits = str::from_utf8(line).unwrap_or_default().trim_end_matches('L');
            digits.parse().map_or(Value::Opaque, Value::Int)
        }
    }
}
