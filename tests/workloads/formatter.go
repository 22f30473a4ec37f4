// Formats one file with Go's own formatter, and prints nothing.
package main

import (
	"go/format"
	"log"
	"os"
)

func main() {
	source, err := os.ReadFile(os.Args[1])
	if err == nil {
		_, err = format.Source(source)
	}
	if err != nil {
		log.Fatal(err)
	}
}
