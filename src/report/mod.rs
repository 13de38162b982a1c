//! Result files, tables, comparisons and plots.
