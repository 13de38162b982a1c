//! A download that the host waits for later, so that the GPU can go on to further work meanwhile.

use futures_channel::oneshot;

use crate::tensor::read_back::{check_downloadable, unreadable};
use crate::{Context, DType, Error, HostTensor, Result, Sequence, Tensor};

/// One row on its way to the host; see [`Context::start_download`].
pub struct Download {
    context: Context,
    dtype: DType,
    shape: Vec<usize>,
    staging: wgpu::Buffer,
    submission: Option<wgpu::SubmissionIndex>,
    mapped: oneshot::Receiver<Result<(), wgpu::BufferAsyncError>>,
}

impl Context {
    /// Submits `calls`, and with them the download of a tensor of one row. It does not wait.
    ///
    /// Work that is submitted afterwards neither changes the result nor delays [`Download::wait`]. So a decoder can
    /// submit its next step before it reads this step's token.
    pub fn start_download(&self, calls: &Sequence, row: &Tensor) -> Result<Download> {
        if row.rows() != 1 || row.cols() == 0 {
            return Err(Error::invalid(format!(
                "expected one row to download, got the shape {:?}",
                row.shape
            )));
        }
        check_downloadable(row)?;
        let ((buffer, offset), bytes) = (row.locate(0), row.placement.row_bytes);
        let (staging, (sender, mapped)) = (self.readable_buffer(bytes)?, oneshot::channel());
        self.check_alive()?;
        let submission = self.guarded(|| {
            let mut encoder = self.device().create_command_encoder(&Default::default());
            calls.record(&mut encoder);
            encoder.copy_buffer_to_buffer(buffer, offset, &staging, 0, bytes as u64);
            let submission = self.queue().submit([encoder.finish()]);
            staging.map_async(wgpu::MapMode::Read, .., move |mapped| drop(sender.send(mapped)));
            Ok(submission)
        })?;
        let (context, dtype, shape) = (self.clone(), row.dtype, row.shape.clone());
        Ok(Download { context, dtype, shape, staging, submission, mapped })
    }
}

impl Download {
    /// Waits until the row has arrived.
    pub fn wait(self) -> Result<HostTensor> {
        let Self { context, dtype, shape, staging, submission, mut mapped } = self;
        let mut outcome = None;
        context.poll_until(submission, |_| {
            outcome = mapped.try_recv().transpose();
            outcome.is_some()
        })?;
        // Another thread's poll may be the one that runs the callback.
        let outcome = outcome.unwrap_or_else(|| pollster::block_on(mapped));
        outcome.map_err(|_| unreadable())?.map_err(|_| unreadable())?;
        let length = shape.iter().product::<usize>() * dtype.size();
        HostTensor::from_bytes(
            dtype,
            &shape,
            context.read_and_unmap(staging.slice(..), |row| row[..length].to_vec())?,
        )
    }
}

impl std::fmt::Debug for Download {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Download({} {:?})", self.dtype, self.shape)
    }
}
