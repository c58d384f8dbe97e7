from types import SimpleNamespace
K = SimpleNamespace(count_power=1.0, temp=0.3, input_sharp=1.0, thin=1e-3, own=0.1, mean=0.1, gap=0.1, cool=3.0,
    b1=0.7, b2=0.9, nest=0.3, eps=0.01, decay=0.3, prior=0.02, steps=16, elements=40000, bias=1.0, strong=8, sub=1, clip=1,
    wshare=0.15, indirect=1.0, learn=1.0, verbose=0, tsplit=0.1, memory=0.9999, prior_n=4.0, sgap=1.0, sabs=0.05, passes=3, sfill=0.5, product=0.5, pcap=10.,
 w_own=0.25,w_borrow=0.25,w_noise=0.5,w_hot=0.5,w_cold=0.02,w_lr=0.3,w_lrcold=0.1,w_b1=0.3,w_decay=0.05,w_fade=0.01,w_trials=16,w_polish=4,w_batch=1,w_first=24,w_steps=64)

vars(K).update(temp=0.07,input_sharp=0.13,own=0.04,gap=3.0,cool=2.8,b1=0.72,nest=0.12,eps=0.04,decay=0.12,sabs=0.3,hrate=0.23,thin=0.02,steps=10,elements=24000)
vars(K).update(count0=0,nsharp=0,hgap=1,habs=0.3,shrink=0,subneed=1e-9,subbase=0.1,dsplit=0,base=0,basew=1,isteps=10,probe=0,bias=2,learn=.5,indirect=.3,tsplit=.03)
vars(K).update(nsharp=1,steps=18,isteps=5,probe=1,prior_n=2,forcek=0)
vars(K).update(hyper=0,hyper0=0.0,restart=0,up=1.0,down=1.0,carry=0,hpow=1.0,best=0)
vars(K).update(sabs=.15,habs=.1,ifloor=.1,ipow=1.0,leak=1.0,extra=0.0,icool=1.0,input_sharp=.2)
vars(K).update(temp=0.148,input_sharp=0.02,cool=4,b1=0.5,eps=0.03,decay=0.0842,sabs=0.084,hrate=0.685,extra=2,ipow=1.0,icool=1.74,leak=0.01,nstart=0,nkeep=0,nwarm=0,opt=0)
vars(K).update(hevery=1,small=1500,rsteps=16,w_lead=.2,w_starts=32,w_grow=2,w_first=16,w_sgrow=1.5,w_pat=2.0,w_patgrow=2,w_patmax=20,b1=.45,subneed=.02)
vars(K).update(multi=1,mfill=4000,hevery=2)
vars(K).update(multi=3,restart=0)
vars(K).update(restart=.6,adapt=.7,target=.35,pacemax=1.0,pacei=.5,count0=5,b1=.6,input_sharp=.04)
vars(K).update(count0=0,b1=.5,input_sharp=.03)
vars(K).update(w_hard=1.0,w_moves=1.5,w_npow=2.0,w_noise=.4,w_hot=1.2,w_cold=.02,w_own=.35,w_borrow=.35,w_batch=2,w_fade=.02,w_elite=16)
vars(K).update(w_hot=3.0,w_cold=0.03,w_lr=0.45,w_lrcold=0.12,w_fade=0.02,w_decay=0.07,w_steps=80,w_first=10,w_polish=2,w_own=0.25,w_borrow=0.3,w_noise=0.4,w_npow=3,w_b1=0.45,w_trials=16,w_elite=12,w_hard=0.7,w_moves=1.6,w_starts=32,w_batch=2,iabs=.05,near=.5)
