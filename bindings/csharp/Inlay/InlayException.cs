using System;
using Inlay.Native;
using static Inlay.Native.NativeMethods;

namespace Inlay
{
    /// <summary>What a call of the library came to. A later library may give a value that has no name here.</summary>
    public enum Status
    {
        /// <summary>Success.</summary>
        Ok = IL_OK,

        /// <summary>An argument or an option is wrong.</summary>
        InvalidArgument = IL_ERR_INVALID_ARGUMENT,

        /// <summary>An object was released.</summary>
        InvalidHandle = IL_ERR_INVALID_HANDLE,

        /// <summary>A buffer can't hold the output.</summary>
        BufferTooSmall = IL_ERR_BUFFER_TOO_SMALL,

        /// <summary>A file can't be read or written.</summary>
        Io = IL_ERR_IO,

        /// <summary>A model's files are damaged or contradict each other.</summary>
        BadModel = IL_ERR_BAD_MODEL,

        /// <summary>The input is valid, but this library can't run it.</summary>
        Unsupported = IL_ERR_UNSUPPORTED,

        /// <summary>Host or device memory ran out.</summary>
        OutOfMemory = IL_ERR_OUT_OF_MEMORY,

        /// <summary>There is no room for the tokens.</summary>
        ContextFull = IL_ERR_CONTEXT_FULL,

        /// <summary>The session is running another job, or the job has not ended.</summary>
        Busy = IL_ERR_BUSY,

        /// <summary>The job was cancelled.</summary>
        Cancelled = IL_ERR_CANCELLED,

        /// <summary>No GPU adapter fits the request.</summary>
        NoDevice = IL_ERR_NO_DEVICE,

        /// <summary>The GPU stopped working. A session's tokens can still be read.</summary>
        DeviceLost = IL_ERR_DEVICE_LOST,

        /// <summary>A snapshot is damaged.</summary>
        BadSnapshot = IL_ERR_BAD_SNAPSHOT,

        /// <summary>
        /// A snapshot or an adapter belongs to another model, or a draft model has another tokenizer.
        /// </summary>
        WrongModel = IL_ERR_WRONG_MODEL,

        /// <summary>A bug in the library.</summary>
        Internal = IL_ERR_INTERNAL,
    }

    /// <summary>An error of the library. Its message gives the cause and the cure.</summary>
    public sealed class InlayException : Exception
    {
        /// <summary>Makes an error as the library would report it.</summary>
        public InlayException(Status status, string message, Exception? innerException = null)
            : base(message, innerException)
        {
            Status = status;
        }

        /// <summary>What kind of error it is.</summary>
        public Status Status { get; }

        /// <summary>The library's name for the status, such as "IL_ERR_IO".</summary>
        public unsafe string StatusName => Utf8.DecodeTerminated(il_status_name((int)Status));

        internal static unsafe InlayException From(il_error* error, Exception? cause = null) =>
            new((Status)error->status, Utf8.DecodeTerminated(error->message), cause);

        internal static unsafe void Check(int status, il_error* error)
        {
            if (status != IL_OK)
            {
                throw From(error);
            }
        }
    }
}
