//! Compressed files and archives, and what a file's first bytes say that it is.

use std::io::{self, BufReader, Read, Seek, SeekFrom};

use spanwise_engine::store::Blob;
use spanwise_engine::{Error, Result, quote};
use zip::ZipArchive;
use zip::result::ZipError;

use super::Format;

pub(super) const ARROW_FILE: &[u8] = b"ARROW1\0\0";
/// The container of Excel's old workbooks, and of those with a password.
const COMPOUND_FILE: &[u8] = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1";
/// Enough for the mark of a tar archive, which lies furthest in.
const HEAD_BYTES: u64 = 264;
/// What is not streamed may unpack to this many times its size, or to `SMALL_BYTES` if that is more.
const MAX_RATIO: u64 = 200;
const SMALL_BYTES: u64 = 64 << 20;

pub(super) type Archive = ZipArchive<BufReader<Seekable>>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Packing {
    Plain,
    Gzip,
    Zstd,
    Zip,
}

impl Packing {
    pub fn of(head: &[u8]) -> Self {
        match head {
            [0x1f, 0x8b, ..] => Self::Gzip,
            // The second is a frame to skip, with which parallel compressors begin.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Self::Zstd,
            [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => Self::Zip,
            _ => Self::Plain,
        }
    }
}

pub(super) fn cannot_read(name: &str, error: io::Error) -> Error {
    Error::io(format_args!("cannot read {name}"), error)
}

pub(super) fn head(blob: &Blob, name: &str) -> Result<Vec<u8>> {
    head_of(&mut blob.reader(), name)
}

pub(super) fn head_of(bytes: &mut dyn Read, name: &str) -> Result<Vec<u8>> {
    let mut head = Vec::with_capacity(HEAD_BYTES as usize);
    bytes.take(HEAD_BYTES).read_to_end(&mut head).map_err(|error| cannot_read(name, error))?;
    Ok(head)
}

/// Fails for a file that is plainly something other than `format`.
pub(super) fn refuse_other(head: &[u8], format: Format, name: &str) -> Result<()> {
    let unpack = |what: &str| {
        Error::data(format!("the file is {what}, which Spanwise does not read"))
            .hint("unpack it; a single file may stay compressed as .gz, .zst or .zip")
    };
    let set_format = |what: &str, key| Error::data(format!("the file is {what}")).hint(format!("set format = {key:?}"));
    let error = match head {
        [b'B', b'Z', b'h', b'1'..=b'9', 0x31, 0x41, 0x59, ..] => unpack("compressed with bzip2"),
        [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => unpack("compressed with xz"),
        [0x04, 0x22, 0x4d, 0x18, ..] => unpack("compressed with LZ4"),
        [b'7', b'z', 0xbc, 0xaf, ..] => unpack("a 7z archive"),
        [b'R', b'a', b'r', b'!', 0x1a, ..] => unpack("a RAR archive"),
        _ if matches!(head.get(257..263), Some(b"ustar\0" | b"ustar ")) && head.contains(&0) => unpack("a tar archive"),
        _ if Packing::of(head) != Packing::Plain && format != Format::Workbook => unpack("packed twice"),
        [b'F', b'E', b'A', b'1', ..] if format == Format::Arrow => {
            Error::data("the file is Feather version 1, which Spanwise does not read").hint("write it as version 2")
        }
        _ if head.starts_with(COMPOUND_FILE) => {
            Error::data("the file is an old .xls workbook, or one with a password, which Spanwise does not read")
                .hint("save it as .xlsx without a password, or as CSV")
        }
        [b'P', b'A', b'R', b'1', 0x15, ..] if format != Format::Parquet => set_format("Parquet", "parquet"),
        _ if head.starts_with(ARROW_FILE) && format != Format::Arrow => set_format("an Arrow file", "arrow"),
        _ => return Ok(()),
    };
    Err(error.at(name))
}

pub(super) fn open_archive(blob: &Blob, name: &str) -> Result<Archive> {
    ZipArchive::new(BufReader::new(Seekable::new(blob.clone()))).map_err(|error| invalid_archive(error, name))
}

pub(super) fn invalid_archive(error: ZipError, name: &str) -> Error {
    match error {
        ZipError::InvalidArchive(_) | ZipError::Io(_) => {
            Error::data(format!("the zip archive is not valid: {error}")).hint("it may have been cut short")
        }
        _ => Error::data(format!("the zip archive cannot be read: {error}")).hint("unpack it"),
    }
    .at(name)
}

/// The place and the name of an archive's only file. What macOS adds to an archive does not count.
pub(super) fn only_member(archive: &Archive, name: &str) -> Result<(usize, String)> {
    let names = archive.file_names().map(|member| member.map(String::from)).collect::<Result<Vec<_>, _>>();
    let is_data = |(_, member): &(usize, String)| {
        let own = member.rsplit('/').next().unwrap_or_default();
        !own.is_empty() && !own.starts_with('.') && !member.starts_with("__MACOSX/")
    };
    let names = names.map_err(|error| invalid_archive(error, name))?;
    let mut members: Vec<_> = names.into_iter().enumerate().filter(is_data).collect();
    let error = match &members[..] {
        [_] => return Ok(members.remove(0)),
        [] => Error::data("the zip archive holds no file"),
        [(_, first), (_, second), ..] => {
            let examples = format!("{} and {}", quote(first), quote(second));
            Error::data(format!("the zip archive holds {} files, such as {examples}", members.len()))
                .hint("unpack it; only an archive of one file is read")
        }
    };
    Err(error.at(name))
}

/// Bounds what a small file can unpack to.
pub(super) struct Allowance(u64);

impl Allowance {
    pub fn of(packed: &Blob) -> Self {
        Self(packed.size().saturating_mul(MAX_RATIO).max(SMALL_BYTES))
    }

    pub fn copy(&mut self, bytes: &mut dyn Read, out: &mut impl io::Write, name: &str) -> Result<()> {
        let copied = io::copy(&mut bytes.take(self.0 + 1), out).map_err(|error| cannot_read(name, error))?;
        self.0 = self.0.checked_sub(copied).ok_or_else(|| {
            Error::data(format!("the file unpacks to more than the limit of {MAX_RATIO} times its size")).at(name)
        })?;
        Ok(())
    }

    /// Unpacks to a temporary file, for a format that is not read from start to end.
    pub fn spool(mut self, bytes: &mut dyn Read, name: &str) -> Result<Blob> {
        let failed = |error| Error::io("cannot write a temporary file", error);
        let mut file = tempfile::tempfile().map_err(failed)?;
        self.copy(bytes, &mut file, name)?;
        Blob::of_file(file).map_err(failed)
    }
}

pub(super) struct Seekable {
    blob: Blob,
    at: u64,
}

impl Seekable {
    pub fn new(blob: Blob) -> Self {
        Self { blob, at: 0 }
    }
}

impl Read for Seekable {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.blob.reader_at(self.at).read(out).inspect(|read| self.at += *read as u64)
    }
}

impl Seek for Seekable {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let at = match to {
            SeekFrom::Start(at) => Some(at),
            SeekFrom::End(offset) => self.blob.size().checked_add_signed(offset),
            SeekFrom::Current(offset) => self.at.checked_add_signed(offset),
        };
        self.at = at.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.at)
    }
}
