//! A process's mappings of code and bytecode, from /proc/PID/maps.

use super::living_thread;
use crate::model::{AddressSpace, Contents, MappedFile, Mapping};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::sync::Arc;

pub fn maps(pid: u32) -> io::Result<AddressSpace> {
    let space = read_maps(File::open(format!("/proc/{pid}/maps"))?)?;
    if !space.is_empty() {
        return Ok(space);
    }
    read_maps(File::open(format!("/proc/{pid}/task/{}/maps", living_thread(pid)))?)
}

pub fn read_maps(maps: impl Read) -> io::Result<AddressSpace> {
    let mut space = AddressSpace::default();
    let mut previous = Vec::new();
    // Anonymous code, and the mapping before it.
    let mut hole: Option<(Mapping, Mapping)> = None;
    for line in BufReader::new(maps).split(b'\n') {
        let line = line?;
        if let Some((code, below)) = hole.take() {
            let moved =
                parse_mapping(&line, true).and_then(|above| code.before_its_move(&below, &above));
            moved.into_iter().for_each(|mapping| _ = space.insert(mapping));
        }
        if let Some(mapping) = parse_mapping(&line, false) {
            if mapping.file.is_anonymous() {
                hole = parse_mapping(&previous, true).map(|below| (mapping.clone(), below));
            }
            space.insert(mapping);
        }
        previous = line;
    }
    Ok(space)
}

fn parse_mapping(line: &[u8], wants_data: bool) -> Option<Mapping> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut text = || std::str::from_utf8(fields.next()?).ok();
    let hex = |digits| u64::from_str_radix(digits, 16).ok();
    let (start, end) = text()?.split_once('-')?;
    let permissions = text()?;
    let is_code = permissions.contains('x');
    let start = hex(start)?;
    let offset = hex(text()?)?;
    let (major, minor) = text()?.split_once(':')?;
    let inode = text()?.parse().ok()?;
    let path = match fields.next().unwrap_or_default().trim_ascii_start() {
        b"" => MappedFile::ANONYMOUS,
        path => path,
    };
    (is_code || wants_data || MappedFile::may_hold_dex(path)).then_some(())?;
    let contents = if is_code { Contents::Code } else { Contents::Bytecode };
    let device = (hex(major)? << 32) | hex(minor)?;
    let file = MappedFile { path: path.into(), device, inode, contents };
    let file = file.or_anonymous(permissions.ends_with('s'));
    let offset = file.mapped_offset(start, offset);
    Some(Mapping { start, end: hex(end)?, offset, file: Arc::new(file) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_code_and_bytecode_are_kept_and_paths_keep_their_spaces() {
        let maps = b"1000-2000 r--p 00000000 fe:01 9     /lib/a b.so\n\
                     2000-3000 r-xp 00001000 fe:01 9     /lib/a b.so (deleted)\n\
                     3000-4000 r--s 00000000 fe:01 8     /app/base.vdex\n\
                     5000-6000 rwxp 00000000 00:00 0 \n";
        let space = read_maps(&maps[..]).unwrap();
        assert!(space.find(0x1000).is_none());
        assert!(space.find(0x3000).is_some() && space.find_code(0x3000).is_none());
        let library = space.find(0x2004).unwrap();
        assert_eq!(&*library.file.path, b"/lib/a b.so (deleted)");
        assert_eq!((library.file_offset(0x2004), library.file.inode), (0x1004, 9));
        assert_eq!(&*space.find(0x5000).unwrap().file.path, MappedFile::ANONYMOUS);
    }

    #[test]
    fn anonymous_code_is_a_files_only_where_it_fills_a_hole_in_it() {
        let maps = b"1000-2000 r--p 00000000 fe:01 9 /a\n\
                     2000-4000 r-xp 00000000 00:00 0 \n\
                     4000-5000 r-xp 00002000 fe:01 9 /a\n\
                     5000-6000 r-xp 00000000 00:00 0 \n\
                     6000-7000 r-xp 00000000 fe:01 8 /b\n\
                     8000-9000 r-xs 00000000 00:01 7 /memfd:doublemapper (deleted)\n\
                     9000-a000 r-xp 00000000 00:01 6 /memfd:library (deleted)\n";
        let space = read_maps(&maps[..]).unwrap();
        let moved = space.find_code(0x2004).unwrap();
        assert_eq!((&*moved.file.path, moved.file_offset(0x2004)), (&b"/a"[..], 4));
        let is_anonymous = |at| space.find(at).unwrap().file.is_anonymous();
        assert_eq!([0x5000, 0x8000, 0x9000].map(is_anonymous), [true, true, false]);
    }
}
