using System.Collections.Generic;
using System.Globalization;
using System.Linq;
using System.Text.RegularExpressions;

namespace Inlay.Tests
{
    /// <summary>Enough of a reader for JSON that is known to be valid.</summary>
    internal sealed class Json
    {
        private readonly Dictionary<string, Json> members = new();

        private Json(Queue<string> tokens)
        {
            string token = tokens.Dequeue();
            Text = token[0] == '"' ? Regex.Unescape(token.Substring(1, token.Length - 2)) : token;
            if (token is not ("[" or "{"))
            {
                return;
            }
            while (tokens.Peek() is not ("]" or "}"))
            {
                Items.Add(new Json(tokens));
                if (token == "{")
                {
                    members[Items.Last().Text] = new Json(tokens);
                }
            }
            tokens.Dequeue();
        }

        public string Text { get; }

        public List<Json> Items { get; } = new();

        public int Int => int.Parse(Text, CultureInfo.InvariantCulture);

        public float Float => float.Parse(Text, CultureInfo.InvariantCulture);

        public int[] Ints => Items.Select(item => item.Int).ToArray();

        public float[] Floats => Items.Select(item => item.Float).ToArray();

        public Json this[string key] => members[key];

        public static Json Parse(string text)
        {
            MatchCollection tokens = Regex.Matches(text, @"""(?:[^""\\]|\\.)*""|[\[\]{}]|[\w.+-]+");
            return new Json(new Queue<string>(tokens.Cast<Match>().Select(token => token.Value)));
        }

        public IEnumerable<string> Each(string key) => Items.Select(item => item[key].Text);
    }
}
