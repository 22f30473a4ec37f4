//! Symbols in address order, in about half the memory of their names: each is kept as its distance
//! from the one before, and as what its name does not share with that one's.

const BLOCK_SYMBOLS: usize = 32;

struct Block {
    address: u64,
    offset: usize,
}

#[derive(Default)]
pub struct PackedSymbols {
    blocks: Vec<Block>,
    /// For each symbol: the distance in two bytes, the lengths of what its name shares and of the
    /// rest, and the rest.
    bytes: Vec<u8>,
    in_last_block: usize,
    last_address: u64,
    last_name: Vec<u8>,
}

pub struct Neighbours {
    /// The last that starts at or before an address.
    pub before: Option<(u64, Vec<u8>)>,
    pub next_address: Option<u64>,
}

impl PackedSymbols {
    /// False if it is out of order. A name is cut after 510 bytes at the latest.
    pub fn push(&mut self, address: u64, name: &[u8]) -> bool {
        let Some(distance) = address.checked_sub(self.last_address) else { return false };
        let is_open = (1..BLOCK_SYMBOLS).contains(&self.in_last_block);
        let distance = u16::try_from(distance).ok().filter(|_| is_open).unwrap_or_else(|| {
            self.blocks.push(Block { address, offset: self.bytes.len() });
            self.in_last_block = 0;
            self.last_name.clear();
            0
        });
        let most = usize::from(u8::MAX);
        let shared =
            name.iter().zip(&self.last_name).take(most).take_while(|(a, b)| a == b).count();
        let rest = &name[shared..name.len().min(shared + most)];
        self.bytes.extend(distance.to_le_bytes());
        self.bytes.extend([shared as u8, rest.len() as u8]);
        self.bytes.extend_from_slice(rest);
        self.last_name.truncate(shared);
        self.last_name.extend_from_slice(rest);
        self.last_address = address;
        self.in_last_block += 1;
        true
    }

    pub fn shrink(&mut self) {
        self.blocks.shrink_to_fit();
        self.bytes.shrink_to_fit();
    }

    pub fn is_empty(&self) -> bool {
        self.blocks.is_empty()
    }

    pub fn around(&self, at: u64) -> Neighbours {
        let after = self.blocks.partition_point(|block| block.address <= at);
        let next_block = self.blocks.get(after);
        let mut next_address = next_block.map(|block| block.address);
        let before = after.checked_sub(1).map(|index| {
            let Block { mut address, offset } = self.blocks[index];
            let mut bytes =
                &self.bytes[offset..next_block.map_or(self.bytes.len(), |it| it.offset)];
            let mut name = Vec::new();
            while let [low, high, shared, length, tail @ ..] = bytes {
                let start = address + u64::from(u16::from_le_bytes([*low, *high]));
                if start > at {
                    next_address = Some(start);
                    break;
                }
                let rest;
                (rest, bytes) = tail.split_at(usize::from(*length));
                name.truncate(usize::from(*shared));
                name.extend_from_slice(rest);
                address = start;
            }
            (address, name)
        });
        Neighbours { before, next_address }
    }
}

#[cfg(test)]
#[test]
fn every_address_finds_the_neighbours_that_a_plain_list_gives() {
    let mut random = fastrand::Rng::with_seed(16);
    let mut plain: Vec<(u64, Vec<u8>)> = Vec::new();
    let mut packed = PackedSymbols::default();
    for _ in 0..500 {
        let distance = *random.choice(&[0, 16, 300, 65_535, 65_536, 1 << 40]).unwrap();
        let address = plain.last().map_or(1000, |last| last.0 + distance);
        let name: Vec<_> = (0..random.usize(..9)).map(|_| random.u8(b'a'..b'c')).collect();
        assert!(packed.push(address, &name));
        plain.push((address, name));
    }
    assert!(!packed.push(1000, b"late"));
    for at in plain.iter().flat_map(|&(address, _)| [address - 1, address, address + 1]) {
        let Neighbours { before, next_address } = packed.around(at);
        assert_eq!(before.as_ref(), plain.iter().rfind(|it| it.0 <= at));
        assert_eq!(next_address, plain.iter().map(|it| it.0).find(|&address| address > at));
    }
}
