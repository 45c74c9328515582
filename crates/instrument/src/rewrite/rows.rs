//! Lays out the rows of a counted kernel. See [`crate::counting`].

use crate::analysis::bulk::map_offset;
use crate::analysis::touches::{is_bulk, touches};
use crate::counting::{CountedFunction, Counting, Instance, Row, Subject};
use crate::extract::KERNEL;
use ptx::{Function, FunctionId, Module, Operand, Space, Statement, Symbol};
use ptx_analysis::graph::ends_basic_block;
use ptx_analysis::{CallGraph, Definitions};

/// A function whose callers would have more rows for it than this together has one instance for them all.
const MAX_ROWS_OF_CALLERS: usize = 1 << 14;

/// Where one function's rows lie. An instance's own come first, and then those of its callees' instances.
#[derive(Clone, Default)]
pub struct Layout {
    /// If it has one instance, that one's first row. Otherwise each caller passes it.
    pub first_row: Option<u32>,
    /// The position of each call that has an instance of its own, the callee, and how many rows come before that.
    pub calls: Vec<(usize, FunctionId, u32)>,
    rows_with_callees: u32,
}

pub fn lay_out(module: &Module, calls: &CallGraph, pointees: &[FunctionId]) -> (Counting, Vec<Layout>) {
    let function = |it: &Function| CountedFunction { name: it.name.clone(), rows: rows_of(it) };
    let counting = Counting { functions: module.functions.iter().map(function).collect(), ..Counting::default() };
    let mut planner = Planner { module, calls, pointees, counting, layouts: vec![None; module.functions.len()] };
    for id in (0..module.functions.len() as u32).map(FunctionId) {
        planner.plan(id);
    }
    (planner.counting, planner.layouts.into_iter().flatten().collect())
}

struct Planner<'a> {
    module: &'a Module,
    calls: &'a CallGraph,
    pointees: &'a [FunctionId],
    counting: Counting,
    layouts: Vec<Option<Layout>>,
}

impl Planner<'_> {
    /// Returns how many rows each of its callers needs for it, if they tell their instances apart.
    fn plan(&mut self, id: FunctionId) -> Option<u32> {
        if let Some(known) = &self.layouts[id.index()] {
            return known.first_row.is_none().then_some(known.rows_with_callees);
        }
        let own_rows = self.counting.functions[id.index()].rows.len() as u32;
        let mut layout = Layout { rows_with_callees: own_rows, ..Layout::default() };
        for (position, statement) in self.module[id].body.iter().flatten().enumerate() {
            if let Some(call) = statement.instruction().and_then(|it| it.call())
                && let Operand::Symbol { symbol: Symbol::Function(callee), .. } = *call.callee
                && !self.calls.is_recursive(callee)
                && let Some(rows) = self.plan(callee)
            {
                layout.calls.push((position, callee, layout.rows_with_callees));
                layout.rows_with_callees += rows;
            }
        }
        let (rows, callers) = (layout.rows_with_callees, self.calls.calls_to(id));
        let is_large = callers > 1 && callers * rows as usize > MAX_ROWS_OF_CALLERS;
        if id == KERNEL || is_large || self.calls.is_recursive(id) || self.pointees.contains(&id) {
            layout.first_row = Some(self.counting.row_count);
            self.counting.row_count += rows;
        }
        let first_row = self.layouts[id.index()].insert(layout).first_row;
        let Some(first_row) = first_row else { return Some(rows) };
        self.add_instances(Instance { function: id.index(), first_row, caller: None });
        None
    }

    fn add_instances(&mut self, instance: Instance) {
        let index = self.counting.instances.len();
        self.counting.instances.push(instance);
        let calls = self.layouts[instance.function].as_ref().map(|layout| layout.calls.clone());
        for (position, callee, offset) in calls.unwrap_or_default() {
            let (function, first_row) = (callee.index(), instance.first_row + offset);
            self.add_instances(Instance { function, first_row, caller: Some((index, position)) });
        }
    }
}

/// In the order of their positions. At one position a run comes first, and then each of the instruction's touches.
fn rows_of(function: &Function) -> Vec<Row> {
    let (body, definitions) = (function.body.as_deref().unwrap_or_default(), Definitions::of(function));
    let mut is_read = vec![false; function.registers.len()];
    for input in function.instructions().flat_map(|it| it.inputs()) {
        input.for_each_register(&mut |register| is_read[register.index()] = true);
    }
    let (mut rows, mut start) = (Vec::new(), None);
    for (position, statement) in body.iter().enumerate() {
        let mut add = |subject| rows.push(Row { position, subject });
        let instruction = statement.instruction();
        start = start.or(instruction.map(|_| position));
        if (matches!(statement, Statement::Label(_)) || instruction.is_some_and(ends_basic_block))
            && let Some(start) = start.take()
        {
            add(Subject::Run { start });
        }
        let Some(it) = instruction else { continue };
        if is_bulk(it) {
            add(Subject::Bulk { map: map_offset(function, &definitions, it) });
        }
        let mut is_result_used = false;
        it.for_each_result(&mut |register| is_result_used |= is_read[register.index()]);
        for touch in touches(it).unwrap_or_default() {
            let (kind, size) = (touch.kind, touch.size);
            for space in
                touch.space.as_ref().map_or(&[Space::Global, Space::Shared, Space::Local][..], std::slice::from_ref)
            {
                add(match space {
                    Space::Local => Subject::Local { kind, size },
                    _ => Subject::Access { is_global: *space == Space::Global, kind, size, is_result_used },
                });
            }
        }
    }
    rows.extend(start.map(|start| Row { position: body.len(), subject: Subject::Run { start } }));
    rows
}
