package inlay_test

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"inlay"
)

// A schema makes the answer fit a Go type.
func ExampleWithJSONSchema() {
	ctx := context.Background()
	rt := must(inlay.NewRuntime(inlay.WithBackend(inlay.BackendCPU)))
	defer rt.Close()
	session := must(must(rt.LoadModel(ctx, llamaPath)).NewSession())

	const schema = `{
		"type": "object",
		"properties": {"name": {"const": "Ada"}, "coins": {"type": "integer", "minimum": 1, "maximum": 9}},
		"required": ["name", "coins"],
		"additionalProperties": false
	}`
	reply := must(session.Say(ctx, "user", "Describe the innkeeper in JSON.", inlay.WithJSONSchema(schema)))
	var innkeeper struct {
		Name  string
		Coins int
	}
	check(json.Unmarshal([]byte(reply.Text), &innkeeper))
	fmt.Println(innkeeper.Name, innkeeper.Coins > 0)
	// Output: Ada true
}

// A game gives the model two milliseconds of each frame.
func ExampleRuntime_Step() {
	ctx := context.Background()
	rt := must(inlay.NewRuntime(inlay.WithBackend(inlay.BackendCPU), inlay.WithDrive(inlay.DriveManual)))
	defer rt.Close()
	// A blocking call does its own work, so it needs no steps.
	session := must(must(rt.LoadModel(ctx, llamaPath)).NewSession())

	answer := must(session.StartSay(ctx, "user", "Greet me.", inlay.WithRegex("Well met, traveller!")))
	defer answer.Close()
	for jobs := 1; jobs > 0; {
		jobs = must(rt.Step(2 * time.Millisecond))
		fmt.Print(must(answer.Poll()).Text)
	}
	// Output: Well met, traveller!
}
