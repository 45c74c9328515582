//! The shape of a launch, and how blocks and threads are numbered in it.

use findings::Dim3;
use rules::threads::number;

#[derive(Clone, Copy, Debug)]
pub struct Geometry {
    pub grid: Dim3,
    pub block: Dim3,
    /// Divides `grid`.
    pub cluster: Dim3,
}

impl Geometry {
    #[inline]
    pub fn block_threads(&self) -> u32 {
        self.block.iter().product()
    }

    #[inline]
    pub fn cluster_blocks(&self) -> usize {
        self.cluster.iter().product::<u32>() as usize
    }

    pub(crate) fn clusters(&self) -> Dim3 {
        std::array::from_fn(|axis| self.grid[axis] / self.cluster[axis])
    }

    /// Blocks are numbered cluster by cluster.
    #[inline]
    pub fn block_coordinates(&self, number: u64) -> Dim3 {
        let size = self.cluster_blocks() as u64;
        if size == 1 {
            return coordinates(number, self.grid);
        }
        let (cluster, within) = (coordinates(number / size, self.clusters()), coordinates(number % size, self.cluster));
        std::array::from_fn(|axis| cluster[axis] * self.cluster[axis] + within[axis])
    }

    /// The inverse of [`Self::block_coordinates`].
    pub fn block_number(&self, block: Dim3) -> u64 {
        let cluster = number(std::array::from_fn(|axis| block[axis] / self.cluster[axis]), self.clusters());
        let within = number(std::array::from_fn(|axis| block[axis] % self.cluster[axis]), self.cluster);
        cluster * self.cluster_blocks() as u64 + within
    }

    pub fn thread_number(&self, thread: Dim3) -> u32 {
        number(thread, self.block) as u32
    }

    pub fn thread_coordinates(&self, number: u32) -> Dim3 {
        coordinates(number.into(), self.block)
    }
}

#[inline]
fn coordinates(number: u64, shape: Dim3) -> Dim3 {
    // Most grids have one row, and need no division.
    if number < shape[0].into() {
        return [number as u32, 0, 0];
    }
    match (u32::try_from(number), shape) {
        (Ok(number), [width, _, 1]) => [number % width, number / width, 0],
        _ => rules::threads::coordinates(number, shape),
    }
}
