using System.Collections.Generic;
using System.IO;
using System.Text;

namespace Inlay.Unity
{
    /// <summary>Finds where the files of a zip archive lie, which .NET's own reader doesn't tell.</summary>
    internal sealed class ZipDirectory
    {
        private const uint LocalHeader = 0x04034b50, CentralHeader = 0x02014b50;
        private const uint End = 0x06054b50, End64 = 0x06064b50, End64Locator = 0x07064b50;
        private const int LocalHeaderBytes = 30, EndBytes = 22, LocatorBytes = 20;
        private const ushort Zip64Field = 1, EncryptedFlag = 1, StoredMethod = 0;

        private readonly BinaryReader reader;
        private readonly long length;

        /// <summary>Reads from a stream that can seek, and leaves it open.</summary>
        public ZipDirectory(Stream archive)
        {
            reader = new BinaryReader(archive);
            length = archive.Length;
        }

        private long Position => reader.BaseStream.Position;

        /// <summary>Lists the entries, one at a time: an APK may have tens of thousands.</summary>
        public IEnumerable<Entry> ReadEntries()
        {
            (long next, long size) = FindDirectory();
            for (long end = next + size; next < end;)
            {
                Entry entry = ReadEntry(next);
                next = Position;
                yield return entry;
            }
        }

        /// <summary>Where an entry's bytes begin. Only its local header knows, because alignment pads that.</summary>
        public long FindData(Entry entry)
        {
            Expect(entry.HeaderOffset, LocalHeader);
            Seek(entry.HeaderOffset + LocalHeaderBytes - 4);
            long start = entry.HeaderOffset + LocalHeaderBytes + reader.ReadUInt16() + reader.ReadUInt16();
            return entry.Size >= 0 && entry.Size <= length - start ? start : throw Damaged();
        }

        private static InvalidDataException Damaged() => new("The archive is damaged, or is not a zip file.");

        private (long Offset, long Size) FindDirectory()
        {
            long end = FindEnd();
            if (end >= LocatorBytes && Has(end - LocatorBytes, End64Locator))
            {
                Skip(4);
                Expect(reader.ReadInt64(), End64);
                Skip(36);
                long size64 = reader.ReadInt64();
                return (reader.ReadInt64(), size64);
            }
            Seek(end + 12);
            long size = reader.ReadUInt32();
            return (reader.ReadUInt32(), size);
        }

        /// <summary>
        /// A comment follows the last record, and may hold its signature. So its length must fit too.
        /// </summary>
        private long FindEnd()
        {
            for (int comment = 0; comment <= ushort.MaxValue && comment <= length - EndBytes; comment++)
            {
                long start = length - comment - EndBytes;
                if (Has(start, End))
                {
                    Skip(16);
                    if (reader.ReadUInt16() == comment)
                    {
                        return start;
                    }
                }
            }
            throw Damaged();
        }

        private Entry ReadEntry(long start)
        {
            Expect(start, CentralHeader);
            Skip(4);
            int flags = reader.ReadUInt16(), method = reader.ReadUInt16();
            Skip(8);
            long packedSize = reader.ReadUInt32(), size = reader.ReadUInt32();
            int nameBytes = reader.ReadUInt16(), extraBytes = reader.ReadUInt16(), commentBytes = reader.ReadUInt16();
            Skip(8);
            long header = reader.ReadUInt32();
            string name = Encoding.UTF8.GetString(reader.ReadBytes(nameBytes));

            long extraEnd = Position + extraBytes;
            while (Position + 4 <= extraEnd)
            {
                int id = reader.ReadUInt16(), fieldBytes = reader.ReadUInt16();
                if (id == Zip64Field)
                {
                    // It has only the numbers that didn't fit, in this order.
                    (size, packedSize, header) = (Widen(size), Widen(packedSize), Widen(header));
                    break;
                }
                Skip(fieldBytes);
            }
            Seek(extraEnd + commentBytes);
            return new Entry(name, method == StoredMethod && (flags & EncryptedFlag) == 0, header, packedSize);
        }

        private long Widen(long number) => number == uint.MaxValue ? reader.ReadInt64() : number;

        private bool Has(long position, uint signature)
        {
            Seek(position);
            return reader.ReadUInt32() == signature;
        }

        private void Expect(long position, uint signature)
        {
            if (!Has(position, signature))
            {
                throw Damaged();
            }
        }

        private void Skip(int count) => Seek(Position + count);

        private void Seek(long position) =>
            reader.BaseStream.Position = position >= 0 && position <= length ? position : throw Damaged();

        public readonly struct Entry
        {
            public Entry(string name, bool isStored, long headerOffset, long size) =>
                (Name, IsStored, HeaderOffset, Size) = (name, isStored, headerOffset, size);

            public string Name { get; }

            /// <summary>Whether its bytes lie in the archive as they are.</summary>
            public bool IsStored { get; }

            public long HeaderOffset { get; }

            /// <summary>Its bytes in the archive.</summary>
            public long Size { get; }
        }
    }
}
