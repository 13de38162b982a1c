//! Counts the loop iterations of a kernel's thread as Mesa 22's llvmpipe does, which ends all loops after a budget.
//!
//! It runs a loop's body once more than the loop's trips, with every lane masked off, and it enters a loop even under
//! a branch that no lane takes. So each pass through a body also pays for every loop within.

use naga::{BinaryOperator, Block, Expression, Function, Handle, Literal, Module, Statement};

/// The loops of a block and of the functions that it calls.
pub(crate) struct Loops(Vec<Loop>);

struct Loop {
    /// The most trips at each entry, if it counts up to a constant.
    trips: Option<usize>,
    inner: Loops,
}

impl Loops {
    pub fn of(module: &Module) -> Self {
        let mut loops = Self(Vec::new());
        for entry in &module.entry_points {
            loops.collect(module, &entry.function, &entry.function.body);
        }
        loops
    }

    fn collect(&mut self, module: &Module, function: &Function, block: &Block) {
        for statement in block {
            match statement {
                Statement::Block(block) => self.collect(module, function, block),
                Statement::If { accept, reject, .. } => {
                    self.collect(module, function, accept);
                    self.collect(module, function, reject);
                }
                Statement::Switch { cases, .. } => {
                    cases.iter().for_each(|case| self.collect(module, function, &case.body))
                }
                Statement::Call { function, .. } => {
                    let called = &module.functions[*function];
                    self.collect(module, called, &called.body);
                }
                Statement::Loop { body, continuing, .. } => {
                    let mut inner = Self(Vec::new());
                    inner.collect(module, function, body);
                    inner.collect(module, function, continuing);
                    let range = constant_range(module, function, body, continuing);
                    self.0.push(Loop { trips: range.map(|[end, stride]| end.div_ceil(stride)), inner });
                }
                _ => {}
            }
        }
    }

    /// `trips` is that of [`Planner::check_loops`](crate::Planner::check_loops). `None` if it is too short.
    pub fn iterations(&self, trips: &[usize]) -> Option<usize> {
        Some(self.entering().saturating_add(self.repeating(trips)?))
    }

    /// What one pass over these loops costs when only those with a constant bound make trips.
    fn entering(&self) -> usize {
        let cost = |each: &Loop| (each.trips.unwrap_or(0) + 1).saturating_mul(each.pass());
        self.0.iter().map(cost).fold(0, usize::saturating_add)
    }

    /// What the trips of the others add.
    fn repeating(&self, trips: &[usize]) -> Option<usize> {
        let cost = |each: &Loop| match each.trips {
            Some(_) => each.inner.repeating(trips),
            None => {
                let (own, deeper) = trips.split_first()?;
                Some(own.saturating_mul(each.pass()).saturating_add(each.inner.repeating(deeper)?))
            }
        };
        self.0.iter().try_fold(0, |sum: usize, each| Some(sum.saturating_add(cost(each)?)))
    }
}

impl Loop {
    fn pass(&self) -> usize {
        self.inner.entering().saturating_add(1)
    }
}

/// `[END, STRIDE]` of `for (…; counter < END; counter += STRIDE)`, with constants of type u32.
pub(crate) fn constant_range(
    module: &Module,
    function: &Function,
    body: &Block,
    continuing: &Block,
) -> Option<[usize; 2]> {
    let constant = |handle: Handle<Expression>| {
        let expression = match &function.expressions[handle] {
            Expression::Constant(constant) => &module.global_expressions[module.constants[*constant].init],
            other => other,
        };
        if let Expression::Literal(Literal::U32(value)) = *expression { Some(value as usize) } else { None }
    };
    // The variable and the constant of `variable OPERATOR constant`.
    let operands = |handle: Handle<Expression>, operator| match function.expressions[handle] {
        Expression::Binary { op, left, right } if op == operator => match function.expressions[left] {
            Expression::Load { pointer } => Some((pointer, constant(right)?)),
            _ => None,
        },
        _ => None,
    };
    fn first(block: &Block) -> Option<&Statement> {
        block.iter().find(|statement| !matches!(statement, Statement::Emit(_)))
    }
    let (Statement::If { condition, reject, .. }, &Statement::Store { pointer, value }) =
        (first(body)?, first(continuing)?)
    else {
        return None;
    };
    let (tested, end) = operands(*condition, BinaryOperator::Less)?;
    let (advanced, stride) = operands(value, BinaryOperator::Add)?;
    let counts_up =
        matches!(reject[..], [Statement::Break]) && [tested, advanced] == [pointer; 2] && stride > 0;
    counts_up.then_some([end, stride])
}
