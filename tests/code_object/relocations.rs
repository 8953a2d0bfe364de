//! Follows each reference in relocations.s to its symbol. The same checks hold where lld did
//! the work, which makes lld the witness for the formulas.

use hcq::code_object::{Error, inspect};
use hcq::internal::loader::{launch_info, offset_of};

use crate::*;

const BUILDS: [&str; 3] = ["relocations.o", "relocations-shared.hsaco", "relocations-pie.hsaco"];

struct Linked {
    object: CodeObject,
    image: Vec<u8>,
}

impl Linked {
    fn new(name: &str) -> Self {
        let object = load(&fixture(name));
        Self { image: object.link(BASE).unwrap(), object }
    }

    fn at(&self, global: &str) -> u64 {
        offset_of(self.object.global(global).unwrap())
    }

    /// The offset of the literal in an instruction of `sites`.
    fn site(&self, index: u64) -> u64 {
        self.at("sites") + 8 * index + 4
    }

    /// The 64-bit value whose halves are in a site and the next.
    fn halves(&self, index: u64) -> u64 {
        let half = |index| u64::from(u32_at(&self.image, self.site(index)));
        half(index) | half(index + 1) << 32
    }

    fn follow(&self, index: u64) -> u64 {
        self.site(index).wrapping_add(self.halves(index))
    }

    fn follow_32(&self, place: u64) -> u64 {
        place.wrapping_add_signed((u32_at(&self.image, place) as i32).into())
    }
}

#[test]
fn pc_relative_references_reach_their_symbols() {
    for name in BUILDS {
        let linked = Linked::new(name);
        assert_eq!(linked.follow(0), linked.at("table") + 4, "{name}");
        assert_eq!(
            linked.follow(2),
            launch_info(&linked.object.kernels()[0]).entry_offset,
            "{name}"
        );
        let (place, landing) = (linked.at("pointers") + 24, linked.at("landing"));
        assert_eq!(place.wrapping_add(u64_at(&linked.image, place)), landing, "{name}");
        assert_eq!(linked.follow_32(place + 8), landing, "{name}");

        let branch = u32_at(&linked.image, linked.at("branch"));
        assert_eq!(branch >> 16, 0xbfa0, "{name}");
        assert_eq!(linked.at("branch") + 4 + 4 * u64::from(branch as u16), landing, "{name}");
    }
}

#[test]
fn the_got_holds_gpu_addresses_and_null_for_a_missing_weak_symbol() {
    for name in BUILDS {
        let linked = Linked::new(name);
        let slots = [linked.follow(4), linked.follow(6), linked.follow_32(linked.site(8))];
        let expected = [BASE + linked.at("shared"), 0, BASE + linked.at("zeros")];
        assert_eq!(slots.map(|slot| u64_at(&linked.image, slot)), expected, "{name}");
    }
}

#[test]
fn pointers_in_data_hold_gpu_addresses() {
    for name in BUILDS {
        let linked = Linked::new(name);
        let found = [0, 8, 16].map(|at| u64_at(&linked.image, linked.at("pointers") + at) - BASE);
        let entry = launch_info(&linked.object.kernels()[0]).entry_offset;
        assert_eq!(found, [linked.at("table") + 4, linked.at("shared") + 8, entry], "{name}");
    }
}

#[test]
fn halves_of_addresses_are_stored() {
    let linked = Linked::new("relocations.o");
    let table = BASE + linked.at("table");
    assert_eq!(linked.halves(9), table + 8);
    assert_eq!(u32_at(&linked.image, linked.at("pointers") + 36), table as u32);
}

#[test]
fn variables_are_aligned_initialised_and_apart() {
    for name in BUILDS {
        let linked = Linked::new(name);
        let (table, zeros, shared) = (linked.at("table"), linked.at("zeros"), linked.at("shared"));
        assert_eq!((linked.object.alignment(), table % 8192, shared % 128), (8192, 0, 0), "{name}");
        assert_eq!(u32_at(&linked.image, table + 12), 4, "{name}");
        assert_eq!(linked.image[zeros as usize..][..5000], [0; 5000], "{name}");
        assert_eq!(linked.image[shared as usize..][..300], [0; 300], "{name}");
        assert!(shared + 300 <= zeros || zeros + 5000 <= shared, "{name}");
    }
}

#[test]
fn a_base_must_be_aligned_and_leave_room() {
    let object = load(&fixture("relocations.o"));
    for base in [BASE + 4096, 0u64.wrapping_sub(8192)] {
        assert!(matches!(object.link(base), Err(Error::BadBase { .. })));
    }
}

#[test]
fn an_undefined_symbol_is_named_and_the_object_still_listed() {
    let bytes = fixture("caller.o");
    assert_mentions(refusal(&bytes), &["uses `helper` but does not define it"]);
    let contents = inspect(&bytes).unwrap().entries.remove(0).contents.unwrap();
    assert_eq!(contents.kernels[0].name, "caller");
    assert!(
        matches!(&*contents.problems, [Error::UndefinedSymbol { name, .. }] if name == "helper")
    );
}

#[test]
fn relocations_that_are_not_understood_are_refused() {
    assert_mentions(refusal(&fixture("relocations-packed.hsaco")), &["packed relocations"]);
    // The type of the only entry in .rela.dyn.
    let unknown = patched(case("15-asm-buffer-shared"), 0x2d0, &[12]);
    assert_mentions(refusal(&unknown), &["unknown type 12"]);
}
