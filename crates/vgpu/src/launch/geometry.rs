//! The shape of a launch, and how blocks and threads are numbered in it.

use findings::Dim3;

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

    pub fn thread_coordinates(&self, number: u32) -> Dim3 {
        coordinates(number.into(), self.block)
    }
}

#[inline]
fn coordinates(number: u64, shape: Dim3) -> Dim3 {
    let [width, height, _] = shape.map(u64::from);
    if number < width {
        return [number as u32, 0, 0];
    }
    [number % width, number / width % height, number / width / height].map(|coordinate| coordinate as u32)
}
