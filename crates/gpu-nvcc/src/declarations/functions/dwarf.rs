//! Finds the way through the entries of an object's DWARF.

use gimli::{
    AttributeValue, DwAt, DwTag, Dwarf, EndianSlice, LittleEndian, Reader as _, RelocateReader,
    UnitOffset, UnitRef, constants as dw,
};
use object::{Object, ObjectSection, RelocationMap};

pub(super) const QUALIFIERS: [DwTag; 3] =
    [dw::DW_TAG_const_type, dw::DW_TAG_volatile_type, dw::DW_TAG_restrict_type];

/// In an object, a reference to another section is still zero, and has a relocation.
#[derive(Debug, Default)]
pub(super) struct Relocations(RelocationMap);

impl Relocations {
    fn new<'data>(file: &object::File<'data>, section: &object::Section<'data, '_>) -> Self {
        let mut map = RelocationMap::default();
        for (offset, relocation) in section.relocations() {
            // It refuses that of a thread-local variable's address, which no type needs.
            let _ = map.add(file, offset, relocation);
        }
        Self(map)
    }
}

impl gimli::Relocate for &Relocations {
    fn relocate_address(&self, offset: usize, value: u64) -> gimli::Result<u64> {
        Ok(self.0.relocate(offset as u64, value))
    }

    fn relocate_offset(&self, offset: usize, value: usize) -> gimli::Result<usize> {
        Ok(self.0.relocate(offset as u64, value as u64) as usize)
    }
}

pub(super) type Reader<'a> = RelocateReader<EndianSlice<'a, LittleEndian>, &'a Relocations>;
pub(super) type Entry<'a> = gimli::DebuggingInformationEntry<Reader<'a>>;

/// The one compilation unit of an object.
pub(super) struct Unit<'a, 'dwarf> {
    unit: UnitRef<'a, Reader<'dwarf>>,
}

/// Gives `visit` the unit and its root. `None` if the object has none that can be read.
pub(super) fn with_unit(
    file: &object::File<'_>,
    visit: impl for<'dwarf> FnOnce(Unit<'_, 'dwarf>, Entry<'dwarf>),
) -> Option<()> {
    let sections = gimli::DwarfSections::load(|id| match file.section_by_name(id.name()) {
        Some(section) => Ok((section.data()?, Relocations::new(file, &section))),
        None => object::Result::Ok((&[][..], Relocations::default())),
    });
    let sections = sections.ok()?;
    let dwarf: Dwarf<Reader<'_>> = sections.borrow(|(data, relocations)| {
        RelocateReader::new(EndianSlice::new(data, LittleEndian), relocations)
    });
    let unit = dwarf.unit(dwarf.units().next().ok()??).ok()?;
    let (root, unit) = (unit.header.root_offset(), Unit { unit: unit.unit_ref(&dwarf) });
    let root = unit.entry(root)?;
    visit(unit, root);
    Some(())
}

impl<'dwarf> Unit<'_, 'dwarf> {
    fn entry(&self, offset: UnitOffset) -> Option<Entry<'dwarf>> {
        self.unit.entry(offset).ok()
    }

    pub(super) fn linked(&self, entry: &Entry<'dwarf>, attribute: DwAt) -> Option<Entry<'dwarf>> {
        let AttributeValue::UnitRef(offset) = entry.attr_value(attribute)? else { return None };
        self.entry(offset)
    }

    pub(super) fn text(&self, entry: &Entry<'dwarf>, attribute: DwAt) -> Option<String> {
        let text = self.unit.attr_string(entry.attr_value(attribute)?).ok()?;
        Some(text.to_string_lossy().ok()?.into_owned())
    }

    pub(super) fn name(&self, entry: &Entry<'dwarf>) -> Option<String> {
        self.text(entry, dw::DW_AT_name)
    }

    pub(super) fn children(&self, parent: &Entry<'dwarf>, tags: &[DwTag]) -> Vec<Entry<'dwarf>> {
        let read = || -> gimli::Result<_> {
            let mut tree = self.unit.entries_tree(Some(parent.offset()))?;
            let (mut children, mut found) = (tree.root()?.children(), Vec::new());
            while let Some(child) = children.next()? {
                found.extend(tags.contains(&child.entry().tag()).then(|| child.entry().clone()));
            }
            Ok(found)
        };
        read().unwrap_or_default()
    }

    /// The qualifiers and typedefs of an entry's type, and then the type that they stand for.
    pub(super) fn underlying(&self, user: &Entry<'dwarf>) -> Vec<Entry<'dwarf>> {
        let next = |entry: &Entry<'dwarf>| {
            let goes_on = entry.tag() == dw::DW_TAG_typedef || QUALIFIERS.contains(&entry.tag());
            self.linked(entry, dw::DW_AT_type).filter(|_| goes_on)
        };
        std::iter::successors(self.linked(user, dw::DW_AT_type), next).collect()
    }
}

pub(super) fn number(entry: &Entry<'_>, attribute: DwAt) -> Option<u64> {
    entry.attr(attribute)?.udata_value()
}
