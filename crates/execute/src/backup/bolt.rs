//! Reading a bbolt file, which is what an etcd snapshot is: a B+tree of pages, in little-endian order.

use std::fs::File;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, ensure};

const MAGIC: u64 = 0xed0c_daed;
const PAGE_HEADER: usize = 16;
const ELEMENT: usize = 16;
/// The page of its root, and a sequence number.
const BUCKET_HEADER: usize = 16;
const BRANCH: u64 = 1;
const DEEPEST: usize = 32;

type Visit<'a> = dyn FnMut(&[u8], &[u8]) -> Result<()> + 'a;

pub struct Bolt<'a> {
    file: &'a File,
    length: u64,
    page_size: u64,
    root: u64,
}

fn slice(bytes: &[u8], start: usize, length: usize) -> Result<&[u8]> {
    bytes.get(start..start + length).context("a page is cut short")
}

fn number(bytes: &[u8], start: usize, length: usize) -> Result<u64> {
    Ok(slice(bytes, start, length)?.iter().rev().fold(0, |sum, byte| sum << 8 | u64::from(*byte)))
}

impl<'a> Bolt<'a> {
    /// Both of a snapshot's first pages describe the same tree.
    pub fn open(file: &'a File) -> Result<Self> {
        let mut meta = [0; 48];
        file.read_exact_at(&mut meta, 0)?;
        ensure!(number(&meta, 16, 4)? == MAGIC, "it is no database of etcd's");
        let length = file.metadata()?.len();
        Ok(Self { file, length, page_size: number(&meta, 24, 4)?, root: number(&meta, 32, 8)? })
    }

    /// Visits the keys and values of a top-level bucket, in order. One that does not exist is empty.
    pub fn each_in(&self, bucket: &str, visit: &mut Visit) -> Result<()> {
        self.walk(&self.page(self.root)?, 0, &mut |name, value| match name == bucket.as_bytes() {
            false => Ok(()),
            // A small bucket's only page follows its header.
            true if number(value, 0, 8)? == 0 => {
                self.walk(value.get(BUCKET_HEADER..).unwrap_or_default(), 0, visit)
            }
            true => self.walk(&self.page(number(value, 0, 8)?)?, 0, visit),
        })
    }

    fn page(&self, id: u64) -> Result<Vec<u8>> {
        let (start, mut header) = (id.saturating_mul(self.page_size), [0; PAGE_HEADER]);
        self.file.read_exact_at(&mut header, start)?;
        let length = (1 + number(&header, 12, 4)?) * self.page_size;
        ensure!(length <= self.length, "a page is longer than the file");
        let mut page = vec![0; length as usize];
        self.file.read_exact_at(&mut page, start)?;
        Ok(page)
    }

    fn walk(&self, page: &[u8], depth: usize, visit: &mut Visit) -> Result<()> {
        ensure!(depth < DEEPEST, "its pages lead in a circle");
        let is_branch = number(page, 8, 2)? & BRANCH != 0;
        for element in (0..number(page, 10, 2)? as usize).map(|index| PAGE_HEADER + index * ELEMENT) {
            if is_branch {
                self.walk(&self.page(number(page, element + 8, 8)?)?, depth + 1, visit)?;
                continue;
            }
            let field = |offset| number(page, element + offset, 4).map(|value| value as usize);
            let (key, key_length) = (element + field(4)?, field(8)?);
            visit(slice(page, key, key_length)?, slice(page, key + key_length, field(12)?)?)?;
        }
        Ok(())
    }
}
