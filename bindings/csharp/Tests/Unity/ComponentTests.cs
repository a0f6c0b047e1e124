using System;
using System.Collections.Generic;
using System.Linq;
using Inlay.Unity;
using UnityEditor;
using UnityEngine;
using static Inlay.Tests.Fixtures;

namespace Inlay.Tests
{
    internal static class ComponentTests
    {
        private const string Persona = "Answer in one sentence.";

        public static void ACharacterAnswersLinesInTurnFromInsideAnApk()
        {
            using var player = new Player(StreamingAssetTests.Jar("base.apk"), "npc");
            int loads = 0;
            player.Runtime.Loaded.AddListener(() => loads++);
            Cast cast = new(player), other = new(player);
            cast.Character.Say("Why is the sky blue?");
            cast.Character.Say("And the sea?");
            Assert.That(cast.Character.IsSpeaking);
            Assert.Equal(Answers("Hello")[0], other.Ask("Hello"));
            player.PlayUntil(() => !cast.Character.IsSpeaking);
            Assert.Same(Answers("Why is the sky blue?", "And the sea?"), cast.Finished);
            Assert.Equal((string.Concat(cast.Finished), cast.Finished[1]), (cast.Pieces, cast.Shown));
            Assert.Equal((1, 1f, 0), (loads, player.Runtime.Progress, Debug.Logged.Count));
        }

        public static void ASaveIsCompactAndWorksInTheBackground()
        {
            byte[] save;
            using (var before = new Player())
            {
                var cast = new Cast(before);
                Assert.Equal(0, cast.Character.Save().Length);
                cast.Ask("Hello");
                before.SetPaused(true);
                save = cast.Character.Save();
                Assert.That(cast.Character.Save(SnapshotKind.Full).Length > 10 * save.Length);
            }
            using var player = new Player();
            var restored = new Cast(player);
            restored.Character.Restore(save);
            Assert.Same(save, restored.Character.Save());
            Assert.Equal(Answers("Hello", "Again")[1], restored.Ask("Again"));
            restored.Character.Forget();
            Assert.Equal(Answers("Again")[0], restored.Ask("Again"));
        }

        public static void ADamagedSaveLeavesWhatItRemembers()
        {
            using var player = new Player();
            var cast = new Cast(player);
            foreach (string[] lines in new[] { new[] { "Hello" }, new[] { "Hello", "Again" } })
            {
                cast.Character.Restore(new byte[100]);
                Assert.Equal(Answers(lines).Last(), cast.Ask(lines.Last()));
                Assert.Equal(lines.Length, cast.Errors.Count);
            }
            Assert.That(Debug.Logged.Count(error => error is InlayException { Status: Status.BadSnapshot }) == 2);
        }

        public static void InTheBackgroundNothingRunsOrAllocates()
        {
            using var player = new Player();
            var cast = new Cast(player);
            cast.Ask("Hello");
            player.SetPaused(true);
            using Session session = player.Runtime.Model.Result.CreateSession();
            Assert.That(player.Runtime.Save(session).Length > 0);
            cast.Character.Say("Again");
            Assert.AllocatesNothing(player.Frame);
            Assert.Equal(cast.Finished.Single(), cast.Pieces);
            player.SetPaused(false);
            player.PlayUntil(() => !cast.Character.IsSpeaking);
            Assert.Same(Answers("Hello", "Again"), cast.Finished);
        }

        public static void InterruptingEndsTheAnswerAndDropsTheRest()
        {
            using var player = new Player();
            var cast = new Cast(player);
            cast.Ask("Hello");
            player.SetPaused(true);
            cast.Character.Say("Again");
            cast.Character.Say("Never answered");
            player.Frame();
            cast.Character.Interrupt();
            player.Frame();
            Assert.Same(new[] { Answers("Hello")[0], "" }, cast.Finished);
            Assert.That(!cast.Character.IsSpeaking);
        }

        public static void AHandlerMayDestroyItsCharacter()
        {
            using var player = new Player();
            var cast = new Cast(player);
            cast.Character.TextAdded.AddListener(_ => Player.Message(cast.Character, "OnDestroy")!());
            cast.Character.Say("Hello");
            player.PlayUntil(() => !cast.Character.IsSpeaking);
            Assert.That(cast.Pieces.Length > 0 && cast.Finished.Count == 0 && Debug.Logged.Count == 0);
        }

        public static void ALineThatFailsLeavesTheNextWorking()
        {
            using var player = new Player();
            var cast = new Cast(player);
            cast.Character.Context = 200;
            cast.Character.Say(new string('ü', 200));
            cast.Character.Say("Yes?", new GenerateOptions { Regex = "no" });
            player.PlayUntil(() => !cast.Character.IsSpeaking);
            Assert.That(Debug.Logged.Single() is InlayException { Status: Status.ContextFull });
            Assert.Equal((1, "no"), (cast.Errors.Count, cast.Finished.Single()));
        }

        public static void AModelThatIsMissingIsReportedOnce()
        {
            foreach ((string path, string hint) in new[] { ("nowhere", "nowhere"), ("", "Model Path") })
            {
                using var player = new Player(model: path);
                var errors = new List<string>();
                player.Runtime.Failed.AddListener(errors.Add);
                var cast = new Cast(player);
                cast.Character.Say("Hello");
                player.PlayUntil(() => !cast.Character.IsSpeaking);
                player.Frame();
                player.Frame();
                Assert.Holds(hint, errors.Single());
                Assert.Same(errors, cast.Errors);
            }
        }

        public static void ACharacterWithoutARuntimeSaysSo()
        {
            using var player = new Player();
            InlayCharacter character = player.Add<InlayCharacter>();
            character.Siblings = new();
            player.Frame();
            player.Frame();
            Assert.That(Debug.Logged.Single() is InvalidOperationException);
            Assert.Throws<InvalidOperationException>(() => character.Say("Hello"));
        }

        public static void QuittingAndReloadingShutItDownUntilTheNextPlay()
        {
            using var player = new Player();
            var cast = new Cast(player);
            foreach (Action end in new Action[]
            {
                () => Application.QuittingHandlers(),
                () => AssemblyReloadEvents.Handlers(),
                Player.Message(player.Runtime, "OnDestroy")!,
            })
            {
                Assert.Equal(Answers("Hello")[0], cast.Ask("Hello"));
                Runtime runtime = player.Runtime.Runtime;
                cast.Character.Say("Again");
                player.Frame();
                end();
                player.Frame();
                Assert.Throws<ObjectDisposedException>(() => runtime.ReadLog());
                Assert.That(Application.QuittingHandlers is null && AssemblyReloadEvents.Handlers is null);
                Assert.That(!cast.Character.IsSpeaking && Debug.Logged.Count == 0);
                Player.Message(player.Runtime, "OnEnable")!();
            }
        }

        public static void TheReadmeAndTheSampleGetAnswers()
        {
            using var player = new Player();
            var cast = new Cast(player);
            player.Add<Innkeeper>();
            player.PlayUntil(() => Debug.Logged.Count > 0);
            Assert.Equal(Answers("What is the capital of France?")[0], Debug.Logged.Single());

            Action draw = Player.Message(player.Add<Samples.Conversation>(), "OnGUI")!;
            draw();
            player.PlayUntil(() => !cast.Character.IsSpeaking);
            draw();
            Assert.Equal(Answers("What is the capital of France?", "What do you sell?")[1], Debug.Logged.Last());
        }

        /// <summary>What the plain binding answers.</summary>
        private static string[] Answers(params string[] lines)
        {
            using Model model = Shared.Runtime.LoadModel(Llama);
            using Session session = model.CreateSession();
            using Generation reading = session.Say(new Message("system", Persona), new() { Reply = false });
            reading.Wait();
            return lines.Select(line =>
            {
                using Generation answer = session.Say(line, new() { Temperature = 0, MaxTokens = 12 });
                return string.Concat(answer.StreamText());
            }).ToArray();
        }

        /// <summary>A character, and all that its events have told.</summary>
        private sealed class Cast
        {
            private readonly Player player;

            public Cast(Player player)
            {
                this.player = player;
                Character = player.Add<InlayCharacter>();
                (Character.Persona, Character.Temperature, Character.MaxTokens) = (Persona, 0, 12);
                Character.TextAdded.AddListener(piece => Pieces += piece);
                Character.TextChanged.AddListener(whole => Shown = whole);
                Character.Finished.AddListener(Finished.Add);
                Character.Failed.AddListener(Errors.Add);
            }

            public InlayCharacter Character { get; }

            public string Pieces { get; private set; } = "";

            public string Shown { get; private set; } = "";

            public List<string> Finished { get; } = new();

            public List<string> Errors { get; } = new();

            public string Ask(string line)
            {
                Character.Say(line);
                player.PlayUntil(() => !Character.IsSpeaking);
                return Finished.Last();
            }
        }
    }
}
