from types import SimpleNamespace
K = SimpleNamespace(count_power=1.0, temp=0.3, input_sharp=1.0, thin=1e-3, own=0.1, mean=0.1, gap=0.1, cool=3.0,
    b1=0.7, b2=0.9, nest=0.3, eps=0.01, decay=0.3, prior=0.02, steps=16, elements=40000, bias=1.0, strong=8, sub=1, clip=1,
    wshare=0.15, indirect=1.0, learn=1.0, verbose=0, tsplit=0.1, memory=0.9999, prior_n=4.0, sgap=1.0, sabs=0.05, passes=3, sfill=0.5, product=0.5, pcap=10.,
 w_own=0.25,w_borrow=0.25,w_noise=0.5,w_hot=0.5,w_cold=0.02,w_lr=0.3,w_lrcold=0.1,w_b1=0.3,w_decay=0.05,w_fade=0.01,w_trials=16,w_polish=4,w_batch=1,w_first=24,w_steps=64)
