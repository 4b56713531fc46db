package main

import "errors"

func runCode(*boxCall) error { return errors.ErrUnsupported }
