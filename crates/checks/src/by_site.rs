//! A table for the few sites that run, out of many.

use vgpu::Site;

pub(crate) struct BySite<T> {
    positions: Vec<u32>,
    pub entries: Vec<(Site, T)>,
}

impl<T> Default for BySite<T> {
    fn default() -> Self {
        BySite { positions: Vec::new(), entries: Vec::new() }
    }
}

impl<T> BySite<T> {
    const ABSENT: u32 = u32::MAX;

    #[inline(always)]
    pub fn entry(&mut self, site: Site, make: impl FnOnce() -> T) -> &mut T {
        let position = self.positions.get(site.0 as usize).copied().filter(|&position| position != Self::ABSENT);
        let position = position.unwrap_or_else(|| self.insert(site, make()));
        &mut self.entries[position as usize].1
    }

    #[cold]
    fn insert(&mut self, site: Site, value: T) -> u32 {
        self.positions.resize(self.positions.len().max(site.0 as usize + 1), Self::ABSENT);
        self.positions[site.0 as usize] = self.entries.len() as u32;
        self.entries.push((site, value));
        self.positions[site.0 as usize]
    }
}
