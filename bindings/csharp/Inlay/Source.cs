using System;
using System.IO;
using System.Runtime.InteropServices;
using Inlay.Native;
using static Inlay.Native.NativeMethods;

namespace Inlay
{
    /// <summary>
    /// A set of named files that stands in for the file system, through <see cref="ModelOptions.Source"/>. Names have
    /// <c>/</c> between their parts, and the path "" names all of them. It may be disposed as soon as a load has begun.
    /// </summary>
    public sealed unsafe class Source : NativeObject
    {
        private readonly Loan loan = new();

        /// <summary>Makes a source with no files. It belongs to no runtime.</summary>
        public Source() : base(null, Create())
        {
        }

        private delegate int Lender(byte* name, GCHandle lent, il_error* error);

        private il_source Handle => new() { id = Id };

        /// <summary>Adds a file that is a part of a file on the disk. This is the fastest kind.</summary>
        public void AddRange(string name, string path, long offset, long size)
        {
            ulong first = Argument.NotNegative(offset, nameof(offset));
            ulong count = Argument.NotNegative(size, nameof(size));
            il_error error;
            fixed (byte* key = Utf8.Name(name, nameof(name)), whole = Utf8.Name(path, nameof(path)))
            {
                Check(il_source_add_range(Handle, key, whole, first, count, &error), &error);
            }
        }

        /// <summary>
        /// Adds a file that is in memory. The array is pinned, not copied: don't change it during a load.
        /// </summary>
        public void AddBytes(string name, byte[] bytes) =>
            Lend(name, Argument.NotNull(bytes, nameof(bytes)), GCHandleType.Pinned, (key, pin, error) =>
                il_source_add_memory(Handle, key, (void*)pin.AddrOfPinnedObject(), (nuint)bytes.Length, error));

        /// <summary>Adds a file that is all of a stream.</summary>
        /// <inheritdoc cref="AddStream(string, Stream, long, long)" path="/remarks"/>
        public void AddStream(string name, Stream stream) => AddStream(name, stream, 0, Seekable(stream).Length);

        /// <summary>Adds a file that is a part of a stream. Several files of a source may share the stream.</summary>
        /// <remarks>
        /// Keep the stream open until each load has ended. It is read on any thread, one call at a time, and must not
        /// call inlay. What it throws fails the load with <see cref="Status.Io"/>, and is the inner exception.
        /// </remarks>
        public void AddStream(string name, Stream stream, long offset, long size)
        {
            ulong count = Argument.NotNegative(size, nameof(size));
            Argument.NotNegative(offset, nameof(offset));
            loan.HasReaders = true;
            Lend(name, new StreamFile(Seekable(stream), offset, size, loan), GCHandleType.Normal, (key, file, error) =>
                il_source_add_reader(Handle, key, count, StreamFile.Reader, (void*)GCHandle.ToIntPtr(file), error));
        }

        internal Loan Borrow() => loan.Retain();

        private protected override void Release(bool isFinalizing)
        {
            _ = il_source_release(Handle, null);
            loan.Release();
        }

        private static ulong Create()
        {
            Library.CheckVersion();
            il_error error;
            il_source source;
            InlayException.Check(il_source_create(&source, &error), &error);
            return source.id;
        }

        private static Stream Seekable(Stream stream) =>
            Argument.NotNull(stream, nameof(stream)) is { CanRead: true, CanSeek: true }
                ? stream
                : throw new ArgumentException("The stream must be able to read and to seek.", nameof(stream));

        private void Lend(string name, object thing, GCHandleType type, Lender add)
        {
            fixed (byte* key = Utf8.Name(name, nameof(name)))
            {
                loan.Retain();
                GCHandle lent = GCHandle.Alloc(thing, type);
                try
                {
                    il_error error;
                    Check(add(key, lent, &error), &error);
                    loan.Keep(lent);
                }
                catch
                {
                    lent.Free();
                    throw;
                }
                finally
                {
                    loan.Release();
                }
            }
        }
    }
}
