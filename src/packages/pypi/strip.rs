//! Takes the symbol table off the end of a shared library. The loader never reads it.
//! `templates/install_wheels.py` does the same for the Dockerfile.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use anyhow::Result;
use object::elf::{FileHeader64, SHT_NOBITS, SHT_SYMTAB, SectionHeader64};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader};
use object::{LittleEndian as LE, ReadCache, pod};

use crate::layer::{Data, Member, Zip};
use crate::store::Store;

/// What becomes of a library: it gets a new header, and a new end from `cut` on.
struct Stripped {
    header: FileHeader64<LE>,
    cut: u64,
    end: Vec<u8>,
}

/// The member without its symbol table, or nothing if it has none that can simply be cut off.
pub fn stripped(store: &Store, zip: &Zip, member: &Member) -> Result<Option<Data>> {
    let mut file = store.nameless_file()?;
    zip.copy(member, &mut file)?;
    let Some(Stripped { header, cut, end }) = plan(&file) else {
        return Ok(None);
    };
    file.set_len(cut)?;
    file.write_all_at(pod::bytes_of(&header), 0)?;
    file.write_all_at(&end, cut)?;
    Ok(Some(Data::Slice {
        file: Arc::new(file),
        offset: 0,
        size: cut + end.len() as u64,
        crc: None,
    }))
}

/// Linkers end a file with the symbols, their names, the sections' names and the sections' headers.
/// The last two are written again. Each section keeps its number.
fn plan(file: &File) -> Option<Stripped> {
    let data = &ReadCache::new(file);
    let mut header = *FileHeader64::<LE>::parse(data).ok()?;
    let mut sections = header.section_headers(LE, data).ok()?.to_vec();
    let symbols = sections
        .iter()
        .position(|section| section.sh_type(LE) == SHT_SYMTAB)?;
    let symbol_names = sections[symbols].sh_link(LE) as usize;
    let section_names = usize::from(header.e_shstrndx(LE));
    let cut = sections[symbols]
        .sh_offset(LE)
        .min(sections.get(symbol_names)?.sh_offset(LE));
    let mut end = sections.get(section_names)?.data(LE, data).ok()?.to_vec();

    let blank: SectionHeader64<LE> = sections[0];
    for index in [symbols, symbol_names] {
        sections[index] = blank;
    }
    let segments = header.program_headers(LE, data).ok()?.iter();
    let mut kept = Vec::from_iter(segments.map(|segment| segment.file_range(LE)));
    for (index, section) in sections.iter().enumerate() {
        if index != section_names && section.sh_type(LE) != SHT_NOBITS {
            kept.push((section.sh_offset(LE), section.sh_size(LE)));
        }
    }
    // patchelf puts what it has enlarged after the symbols.
    let is_before_cut = |(offset, size): &(u64, u64)| offset.saturating_add(*size) <= cut;
    if symbol_names == section_names || !kept.iter().all(is_before_cut) {
        return None;
    }

    sections[section_names].sh_offset.set(LE, cut);
    let table_offset = (cut + end.len() as u64).next_multiple_of(8);
    header.e_shoff.set(LE, table_offset);
    end.resize((table_offset - cut) as usize, 0);
    end.extend(pod::bytes_of_slice(&sections));
    Some(Stripped { header, cut, end })
}
