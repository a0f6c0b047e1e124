using System;
using System.Text;
using System.Threading;
using Inlay.Native;
using static Inlay.Native.NativeMethods;

namespace Inlay
{
    /// <summary>A call of the library that gives elements through <c>out, cap, len</c>.</summary>
    internal unsafe delegate int Filler<T>(T* items, nuint capacity, nuint* length, il_error* error)
        where T : unmanaged;

    /// <summary>
    /// An object of the library. Any thread may use or dispose it, in any order. After it or its runtime has been
    /// disposed, its members throw <see cref="ObjectDisposedException"/>.
    /// </summary>
    public abstract unsafe class NativeObject : IDisposable
    {
        private readonly Runtime? owner;
        private int isDisposed;

        private protected NativeObject(Runtime? owner, ulong id)
        {
            this.owner = owner;
            Id = id;
        }

        /// <summary>Releases an object that was never disposed.</summary>
        ~NativeObject()
        {
            // A constructor that failed has left nothing to release, and perhaps no library to call.
            if (Id != 0)
            {
                ReleaseOnce(isFinalizing: true);
            }
        }

        /// <summary>The handle's id. The library never uses one again, so a stale one is only an error.</summary>
        internal ulong Id { get; }

        internal Runtime Owner => owner ?? (Runtime)this;

        internal bool IsDisposed => Volatile.Read(ref isDisposed) != 0 || owner is { IsDisposed: true };

        /// <summary>Releases the object. Doing so again has no effect.</summary>
        public void Dispose()
        {
            ReleaseOnce(isFinalizing: false);
            GC.SuppressFinalize(this);
        }

        /// <summary>Gives the id, for a call on another object that takes this one.</summary>
        internal ulong LiveId() => IsDisposed ? throw Disposed() : Id;

        /// <summary>Follows each call of the library, and so also keeps the finalizer away until it returns.</summary>
        internal void Check(int status, il_error* error, Loan? loan = null)
        {
            if (status != IL_OK)
            {
                throw IsDisposed ? Disposed() : InlayException.From(error, loan?.TakeFailure(status));
            }
            GC.KeepAlive(this);
        }

        /// <summary>Gets all of an output, whose size may change between two calls.</summary>
        internal T[] Fetch<T>(Filler<T> fill, int guess = 0) where T : unmanaged
        {
            for (var items = new T[guess]; ;)
            {
                il_error error;
                nuint length = 0;
                fixed (T* start = items)
                {
                    int status = fill(start, (nuint)items.Length, &length, &error);
                    Check(status == IL_ERR_BUFFER_TOO_SMALL ? IL_OK : status, &error);
                }
                if (length <= (nuint)items.Length)
                {
                    Array.Resize(ref items, (int)length);
                    return items;
                }
                items = new T[checked((int)length)];
            }
        }

        internal string FetchText(Filler<byte> fill, int guess = 0) => Encoding.UTF8.GetString(Fetch(fill, guess));

        /// <summary>Empties a stream. It allocates nothing if that is empty.</summary>
        internal T[] Drain<T>(Filler<T> read) where T : unmanaged
        {
            const int Capacity = 256;
            T* chunk = stackalloc T[Capacity];
            T[] items = Array.Empty<T>();
            for (int total = 0; ;)
            {
                il_error error;
                nuint count;
                Check(read(chunk, Capacity, &count, &error), &error);
                if (count == 0)
                {
                    Array.Resize(ref items, total);
                    return items;
                }
                if (total + (int)count > items.Length)
                {
                    Array.Resize(ref items, Math.Max(total + (int)count, 2 * total));
                }
                for (nuint index = 0; index < count; index++)
                {
                    items[total++] = chunk[index];
                }
            }
        }

        internal string DrainText(Filler<byte> read) =>
            Drain(read) is { Length: > 0 } bytes ? Encoding.UTF8.GetString(bytes) : "";

        /// <summary>Must not throw. The handle may have gone with its runtime.</summary>
        private protected abstract void Release(bool isFinalizing);

        private void ReleaseOnce(bool isFinalizing)
        {
            if (Interlocked.Exchange(ref isDisposed, 1) == 0)
            {
                Release(isFinalizing);
            }
        }

        private ObjectDisposedException Disposed() =>
            new(owner is { IsDisposed: true } ? nameof(Runtime) : GetType().Name);
    }
}
