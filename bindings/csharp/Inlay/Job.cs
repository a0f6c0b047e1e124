using System;
using System.Threading;
using Inlay.Native;
using static Inlay.Native.NativeMethods;

namespace Inlay
{
    /// <summary>A call of the library that starts a job.</summary>
    internal unsafe delegate int JobStarter(il_options options, il_job* job, il_error* error);

    /// <summary>One that takes a path or a text too.</summary>
    internal unsafe delegate int TextJobStarter(byte* text, il_options options, il_job* job, il_error* error);

    /// <summary>Work in the library. Disposing it cancels the work, unless that is a save.</summary>
    internal sealed unsafe class Job : NativeObject
    {
        private readonly Loan? loan;

        private Job(Runtime owner, il_job job, Loan? loan) : base(owner, job.id) => this.loan = loan;

        public il_job Handle => new() { id = Id };

        /// <summary>Also true if the job has failed or is gone. It never throws, and never runs work.</summary>
        public bool HasEnded
        {
            get
            {
                int done;
                bool hasEnded = il_job_wait(Handle, 0, &done, null) != IL_OK || done != 0;
                GC.KeepAlive(this);
                return hasEnded;
            }
        }

        public float Progress
        {
            get
            {
                il_error error;
                float progress;
                Check(il_job_progress(Handle, &progress, &error), &error);
                return progress;
            }
        }

        /// <summary>Starts a job on <paramref name="subject"/>.</summary>
        public static Job Start(NativeObject subject, Options? options, JobStarter start)
        {
            using var native = new NativeOptions(options);
            il_error error;
            il_job job;
            subject.Check(start(native.Handle, &job, &error), &error, native.Loan);
            if (native.Loan is { HasReaders: true })
            {
                subject.Owner.Ending.ArrangeForExit();
            }
            return new Job(subject.Owner, job, native.Loan?.Retain());
        }

        /// <summary>Gives the starter that calls <paramref name="start"/> with these bytes pinned.</summary>
        public static JobStarter With(byte[] bytes, TextJobStarter start) => (options, job, error) =>
        {
            fixed (byte* text = bytes)
            {
                return start(text, options, job, error);
            }
        };

        /// <summary>Blocks until the job has ended, and throws its error.</summary>
        public void Wait(CancellationToken cancellation)
        {
            using (CancelOn(cancellation))
            {
                il_error error;
                int status = il_job_wait(Handle, Timeout.Infinite, null, &error);
                if (status == IL_ERR_CANCELLED)
                {
                    cancellation.ThrowIfCancellationRequested();
                }
                Check(status, &error, loan);
            }
        }

        /// <summary>For a job with a summary, which ends without an error when it is cancelled.</summary>
        public Summary WaitForSummary(CancellationToken cancellation)
        {
            Wait(cancellation);
            il_error error;
            var summary = new il_summary { struct_size = (uint)sizeof(il_summary) };
            Check(il_job_summary(Handle, &summary, &error), &error);
            if (summary.finish_reason == IL_FINISH_CANCELLED)
            {
                cancellation.ThrowIfCancellationRequested();
            }
            return new Summary(summary);
        }

        /// <summary>Blocks until the job has news or has ended. <see cref="Wait"/> gives any error.</summary>
        public void WaitUntil(Func<bool> hasNews, CancellationToken cancellation)
        {
            using (CancelOn(cancellation))
            {
                while (!HasEnded && !hasNews())
                {
                    _ = il_job_wait_output(Handle, Timeout.Infinite, null, null);
                }
            }
        }

        public string GetResultJson() =>
            FetchText((json, capacity, length, error) => il_job_result(Handle, json, capacity, length, error));

        public void Pause()
        {
            il_error error;
            Check(il_job_pause(Handle, &error), &error);
        }

        public void Resume()
        {
            il_error error;
            Check(il_job_resume(Handle, &error), &error);
        }

        /// <summary>It can only fail for a job that is gone, which has been cancelled already.</summary>
        public void Cancel() => _ = il_job_cancel(Handle, null);

        public CancellationTokenRegistration CancelOn(CancellationToken cancellation) =>
            cancellation.Register(static job => ((Job)job!).Cancel(), this);

        private protected override void Release(bool isFinalizing)
        {
            _ = il_job_release(Handle, null);
            loan?.Release();
        }
    }
}
