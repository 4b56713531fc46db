package main

import "errors"

func imageMain([]string) int { return statusOf(errors.ErrUnsupported) }
