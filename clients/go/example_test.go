package lockrun_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"os"
	"strings"
	"time"

	lockrun "github.com/lockrun/lockrun/clients/go"
)

func ExampleClient_Run() {
	var client lockrun.Client
	defer client.Close()

	result, err := client.Run(context.Background(), []string{"sort"}, &lockrun.RunOptions{
		Policy: lockrun.Policy{Memory: "512M", Timeout: 30 * time.Second},
		Stdin:  strings.NewReader("b\na\n"),
		Stdout: os.Stdout,
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(result.Reason, result.ExitCode)
	// Output:
	// a
	// b
	// exit 0
}

func ExampleClient_CreateBox() {
	ctx := context.Background()
	var client lockrun.Client
	defer client.Close()

	box, err := client.CreateBox(ctx, "", &lockrun.BoxOptions{TTL: time.Hour})
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = box.Close() }()

	if err := box.WriteFile(ctx, "hello.sh", []byte("echo hello"), nil); err != nil {
		log.Fatal(err)
	}
	result, err := box.Exec(ctx, []string{"sh", "hello.sh"}, nil)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Print(result.Output())

	_, err = box.ReadFile(ctx, "absent.txt", nil)
	fmt.Println(errors.Is(err, lockrun.ErrNoSuchFile), errors.Is(err, fs.ErrNotExist))
	// Output:
	// hello
	// true true
}

func ExampleBox_Code() {
	ctx := context.Background()
	var client lockrun.Client
	defer client.Close()

	box, err := client.CreateBox(ctx, "", nil)
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = box.Close() }()

	for _, source := range []string{"x = 6", "x / 0", "x * 7"} {
		cell, err := box.Code(ctx, source, nil)
		if err != nil {
			log.Fatal(err)
		}
		if cell.Error != nil {
			fmt.Println(cell.Error.Name)
		}
		for _, result := range cell.Results {
			fmt.Println(result["text/plain"])
		}
	}
	// Output:
	// ZeroDivisionError
	// 42
}
