from options import args


def schedule():
    return [0.1 / (epoch + 1) for epoch in range(args.epochs)]
